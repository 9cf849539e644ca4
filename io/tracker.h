#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/io/record.h>

namespace lockstep {

struct RunStart {
  /// Empty for a run that writes no files.
  std::filesystem::path output;
  const Settings& settings;
  /// The updates that training starts or resumes after. There is none for an evaluation alone.
  std::optional<int64_t> step;
  /// What still stands of an earlier start's log. Anything else that it logged is void.
  const History& history;
};

/// Receives what a Trainer logs. Only rank 0's trackers are called.
class Tracker {
 public:
  Tracker() = default;
  virtual ~Tracker() = default;
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;

  virtual void start(const RunStart& run) = 0;
  virtual void log(const Record& record) = 0;
};

}  // namespace lockstep
