#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::detail {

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
