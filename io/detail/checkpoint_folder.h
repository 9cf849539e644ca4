#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include <lockstep/io/detail/manifest.h>
#include <lockstep/runtime/tensor.h>

// Checkpoints on disk: finding, verifying, publishing and rotating them. For rank 0 alone.
namespace lockstep::detail {

struct StoredCheckpoint {
  std::filesystem::path path;
  Manifest manifest;
};

/// Reads the manifest and checks every byte of every shard. Throws Damaged, naming the file.
StoredCheckpoint verify_checkpoint(const std::filesystem::path& path);

/// The checkpoint that a user's path means: itself, or the newest whole one in a run's folder or its checkpoints/.
StoredCheckpoint locate_checkpoint(const std::filesystem::path& path);

at::Tensor read_stored_tensor(const std::filesystem::path& checkpoint, const Manifest& manifest,
                              const std::string& name);

/// A folder of step-NNNNNNNN checkpoints.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path path_of(int64_t step) const;
  /// Whole or not, in no order.
  std::vector<std::filesystem::path> list() const;

  /// The last saved among those that are whole, with a warning for each that it passes over. Nothing if there is
  /// no checkpoint, and an error if there are some but none is whole.
  std::optional<StoredCheckpoint> newest_whole();

  /// Clears away what a dead job left.
  void tidy() const;
  /// Returns an empty temporary folder for the next checkpoint.
  std::filesystem::path begin(int64_t step) const;
  /// Gives the manifest its sequence number, syncs, and renames the temporary folder.
  void publish(const std::filesystem::path& temporary, Manifest& manifest);
  /// Keeps the newest `keep` and the one at step `spared`.
  void rotate(int64_t keep, std::optional<int64_t> spared) const;

 private:
  std::vector<StoredCheckpoint> newest_first(std::vector<std::string>* complaints = nullptr) const;

  std::filesystem::path folder_;
  std::set<std::filesystem::path> damaged_;
};

/// Whole or not.
bool is_checkpoint(const std::filesystem::path& path);
/// Given a run's folder, or the folder of its checkpoints.
CheckpointFolder checkpoints_of(const std::filesystem::path& path);

}  // namespace lockstep::detail
