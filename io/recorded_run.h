#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/io/record.h>

namespace lockstep {

/// What a run's folder tells of it. Updates that a resume made void are left out.
struct RecordedRun {
  struct Rank {
    std::string host;
    /// The medians of an update's phases, as `data_ms` and so on; empty in a run's first updates.
    Scores milliseconds;
  };

  struct Confusion {
    std::string split;
    std::vector<std::string> classes;
    /// By the label, and then by the likeliest class.
    std::vector<std::vector<int64_t>> counts;
  };

  std::filesystem::path folder;
  /// That of summary.json. Without that file, `running` or `broken off`.
  std::string status;
  Settings settings;
  History history;
  /// Samples a second, by the update that each measurement ended with.
  std::map<int64_t, double> throughput;
  int64_t steps = 0;
  std::vector<int64_t> resumed_from;
  std::vector<Restart> restarts;
  std::optional<int64_t> best_step;

  // Of the last start.
  int64_t planned_steps = 0;
  std::string monitor;
  std::string device;
  std::vector<Rank> ranks;

  /// Of the test's predictions, or else the validation's, if they score at most `most_classes` classes.
  std::optional<Confusion> confusion;
  static constexpr int64_t most_classes = 40;
};

/// The run may still be going. Not collective. A folder with no run, or a damaged file, is an InputError.
RecordedRun read_run(const std::filesystem::path& folder);

}  // namespace lockstep
