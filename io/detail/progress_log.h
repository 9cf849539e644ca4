#pragma once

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

/// Fills in what the lines tell of `run`. A damaged one is an InputError that names it as one of `source`.
void replay_progress(const std::string& lines, const std::string& source, RecordedRun& run);

}  // namespace lockstep::detail
