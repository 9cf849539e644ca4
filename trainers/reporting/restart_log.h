#pragma once

#include <lockstep/trainers/reporting/reporter.h>

namespace lockstep::detail {

/// Records what the supervisor says of the starts before this one, and what they cost. For rank 0 alone.
class RestartLog {
 public:
  /// When training is about to go on after `step`.
  RestartLog(const Reporter& reporter, int64_t step, int nodes);

  void after_update(int64_t step);

 private:
  const Reporter& reporter_;
  std::optional<Restart> redoing_;
  std::string id_;
  double began_ = 0;
};

}  // namespace lockstep::detail
