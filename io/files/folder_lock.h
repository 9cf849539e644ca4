#pragma once

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>

#include <lockstep/io/files.h>
#include <lockstep/io/files/fence.h>

namespace lockstep::detail {

/// Keeps a second job out of a folder while it lives, and makes the folder if need be.
///
/// File locks fail on many cluster file systems, so the lock is a file that names its process and is rewritten
/// every second. On the same host a dead process is recognised at once; from another, by ten seconds of silence.
/// A supervisor's later start need not wait. Whoever takes the lock shuts all earlier holders out with a Fence.
class FolderLock {
 public:
  /// Throws an InputError if a living job holds the folder.
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// Whether a living job has claimed the folder.
  static bool is_held(const std::filesystem::path& folder);

 private:
  void beat();

  Fence fence_;
  std::filesystem::path file_;
  std::optional<File> claim_;
  std::string owner_;
  std::mutex mutex_;
  std::condition_variable released_;
  bool releasing_ = false;
  std::thread heart_;
};

}  // namespace lockstep::detail
