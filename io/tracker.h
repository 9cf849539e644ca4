#pragma once

#include <filesystem>

#include <lockstep/io/checkpointer.h>
#include <lockstep/io/record.h>

namespace lockstep {

/// Receives what a Trainer logs. Only rank 0's trackers are called.
class Tracker {
 public:
  Tracker() = default;
  virtual ~Tracker() = default;
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;

  /// Comes first. Training starts or resumes after `step` updates, and anything logged later than that is void.
  /// For an evaluation with no training there is no step.
  virtual void start(const std::filesystem::path& output, const Settings& settings, std::optional<int64_t> step) = 0;
  virtual void log(const Record& record) = 0;
};

}  // namespace lockstep
