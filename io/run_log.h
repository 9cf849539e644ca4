#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <lockstep/io/files.h>
#include <lockstep/io/recorded_run.h>

// The lines of progress.jsonl: what depends on how a job was run, and so stays out of metrics.jsonl.
namespace lockstep::detail {

struct Start {
  int64_t step = 0;
  bool resumed = false;
  int64_t last_step = 0;
  std::optional<int64_t> best_step;
  std::string monitor;
  std::string device;
  std::vector<std::string> hosts;
};

std::string start_line(const Start& start);
std::string speed_line(int64_t step, double samples_per_second);
std::string phases_line(int64_t step, const std::vector<Scores>& by_rank);
std::string best_line(int64_t step);
/// Of the lines with one `id`, the last counts.
std::string restart_line(const Restart& restart, const std::string& id);

/// Fills in what the lines tell of `run`. A damaged one is an InputError that names it as one of `source`.
void replay_progress(const std::string& lines, const std::string& source, RecordedRun& run);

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
