#pragma once

#include <vector>

#include <lockstep/io/record.h>
#include <lockstep/runtime/world.h>

namespace lockstep::detail {

/// The timings of a run, for its summary.
class Stopwatch {
 public:
  void add_update(double seconds, int64_t samples);
  void add_checkpoint_pause(double seconds) { pauses_.push_back(static_cast<float>(seconds)); }

  /// Medians, on this rank; NaN where nothing was timed.
  Scores timing() const;

 private:
  std::vector<float> updates_;
  std::vector<float> rates_;
  std::vector<float> pauses_;
};

/// The most that any rank has used, in MB. Collective.
Scores peak_memory(World& world);

}  // namespace lockstep::detail
