#pragma once

#include <filesystem>
#include <optional>

namespace lockstep::detail {

/// Lets only the newest start of a job change a folder, however long an older one has stalled and wherever.
///
/// Each start has a staging folder of its own in there, from which it renames what it publishes, and into which it
/// renames what it removes. A new start takes the others' staging folders away, and their renames then fail.
class Fence {
 public:
  /// Make it before winning the folder. A start that stalls in between is then shut out too.
  explicit Fence(const std::filesystem::path& folder);
  ~Fence();
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;

  void shut_out_others() const;
  bool is_shut_out() const;
  const std::filesystem::path& staging() const { return staging_; }

  /// That of the Fence which this process has on the folder of `file`, if it has one.
  static std::optional<std::filesystem::path> staging_for(const std::filesystem::path& file);

 private:
  std::filesystem::path staging_;
};

/// Another name for `file`, which leads nowhere once this start is shut out of its folder.
std::filesystem::path behind_fence(const std::filesystem::path& file);
/// Removes it if it is there, unless this start is shut out.
void remove_file(const std::filesystem::path& file);

}  // namespace lockstep::detail
