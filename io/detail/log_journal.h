#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <lockstep/io/detail/files.h>

namespace lockstep::detail {

/// Keeps the earlier part of a long log once, beside the checkpoints, so that each of them holds only the rest and a
/// reference. The file only grows, so every reference stays good. For rank 0 alone.
class LogJournal {
 public:
  explicit LogJournal(const fs::path& checkpoints) : file_(checkpoints / "log.journal") {}

  /// The end of `log` that the journal lacks. If that is more than `most` bytes, the journal takes it first.
  std::string_view rest_of(std::string_view log, size_t most);
  /// To what the journal holds of the log; empty if that is nothing.
  std::string reference() const;
  /// What a checkpoint in the folder `checkpoints` refers to; nothing if the journal there lacks it.
  std::optional<std::string> read(const fs::path& checkpoints, const std::string& reference);

 private:
  fs::path file_;
  size_t offset_ = 0;
  size_t bytes_ = 0;
  Checksum checksum_;
};

}  // namespace lockstep::detail
