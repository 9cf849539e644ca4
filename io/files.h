#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/runtime/error.h>

// Reading and writing files so that errors name the path and a crash leaves no half of one.
namespace lockstep::detail {

namespace fs = std::filesystem;

std::string quote_path(const fs::path& path);

/// Throws an InputError that says why, unless `path` is a file that can be read.
void require_readable(const fs::path& path);

/// Real data seldom shrinks more than 50 times; a bomb shrinks 1,000 times.
size_t most_plausible_unpacked(size_t packed_bytes);

/// The file's bytes, unpacked if it is gzipped. With a `limit`, only the first so many.
std::string read_unpacked(const fs::path& path, size_t limit = std::string::npos);

/// A call on a file that failed, with the system's reason.
class FileError : public Error {
 public:
  FileError(const std::string& message, int code) : Error(message), reason(code) {}
  int reason;
};

/// For a folder that cannot be made or written. A full disk is no bad input: with room, the same command works.
[[noreturn]] void refuse_output_folder(const std::string& message, int reason);

/// An open file. All errors are thrown with its path and the system's reason.
class File {
 public:
  File(fs::path path, int flags);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  size_t size() const;
  void read_at(size_t offset, void* data, size_t bytes) const;
  std::string read_all() const;
  void write_at(size_t offset, const void* data, size_t bytes) const;
  void append(std::string_view bytes) const;
  /// Returns once the content, or for a folder its list of names, is on the disk.
  void sync() const;
  /// Lets the disk begin on what is written so far. It promises nothing; `sync` reports any failure.
  void start_sync() const;
  /// Ends the writing. A network file system may report a failed write only now.
  void close() const;
  /// Tells one state of the content from another, by the file's size and time.
  int64_t stamp() const;
  /// Takes its advisory lock until it is closed, and returns 0; or returns the system's reason for not doing so.
  int try_to_lock() const;

 private:
  [[noreturn]] void fail(const char* action) const;

  fs::path path_;
  mutable int descriptor_;
};

void sync_path(const fs::path& path);

struct FileState {
  int64_t size = 0;
  /// As File::stamp.
  int64_t stamp = 0;
  /// When it was last changed in any way. Unlike the time in the stamp, no program can set it.
  int64_t changed = 0;
};
/// Nothing if it is no regular file.
std::optional<FileState> state_of(const fs::path& path);

/// Has `write` make a temporary file, and then puts that in the place of `path`.
void replace_file(const fs::path& path, const std::function<void(const fs::path&)>& write);
void replace_file(const fs::path& path, std::string_view content);

/// XXH3, 64 bits: what `xxhsum -H3` prints.
class Checksum {
 public:
  Checksum();
  void add(const void* data, size_t bytes);
  void add(std::string_view bytes) { add(bytes.data(), bytes.size()); }
  std::string hex() const;

 private:
  std::shared_ptr<void> state_;
};

uint64_t checksum_of(const void* data, size_t bytes);
std::string checksum_of_file(const fs::path& path);

/// Reads a zip archive into memory, so no entry's name ever becomes a path. Errors are InputErrors.
class ZipFile {
 public:
  explicit ZipFile(const std::filesystem::path& path);

  const std::vector<std::string>& names() const { return names_; }
  /// Checks the entry's checksum, and refuses one that unpacks to an implausible size.
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<void> archive_;
  std::vector<std::string> names_;
};

}  // namespace lockstep::detail

namespace lockstep {

/// A text file, gzipped or not, as UTF-8. It must be UTF-8, or start with a byte-order mark.
/// Every line of the result ends in a line feed alone.
std::string read_text_file(const std::filesystem::path& path);

/// The file appears whole or not at all.
void write_text_file(const std::filesystem::path& path, const std::string& text);

}  // namespace lockstep
