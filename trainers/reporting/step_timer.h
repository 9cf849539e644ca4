#pragma once

#include <bit>
#include <vector>

#include <lockstep/io/run_folder.h>
#include <lockstep/io/update.h>
#include <lockstep/runtime/timeline.h>
#include <lockstep/runtime/world.h>
#include <lockstep/trainers/reporting/device_clock.h>

namespace lockstep::detail {

/// The timings of a run, for its summary.
class StepTimer {
 public:
  explicit StepTimer(c10::Device device) {
    if (!device.is_cpu()) device_clock_.emplace(device);
  }

  void start_update();
  /// Returns its seconds.
  double end_update(const Update& update);
  void add_checkpoint_pause(double seconds) { pauses_.push_back(static_cast<float>(seconds)); }

  /// Samples a second in the updates since the last call, if there were any.
  std::optional<double> lap();
  /// True after 16, 32, 64 and so on updates: often enough for figures that cover all updates so far.
  bool has_doubled() const { return updates_.size() >= 16 && std::has_single_bit(updates_.size()); }

  /// Medians, on this rank; NaN where nothing was timed. For sequences, also the job's tokens a second. Collective.
  Scores timing(World& world) const;
  /// The medians of each rank's phases. Collective.
  std::vector<Scores> phases_by_rank(World& world) const;
  /// The rank, if any, whose own work steadily takes a quarter longer than the others'. Collective.
  std::optional<SlowRank> slow_rank(World& world) const;

 private:
  /// This rank's share of an update: its data, forward and backward.
  struct Work {
    float seconds = 0;
    float samples = 0;
  };

  void add_work(const PhaseSeconds& seconds, double worked, double samples);

  std::optional<DeviceClock> device_clock_;
  double started_ = 0;
  double lap_seconds_ = 0;
  double lap_samples_ = 0;
  double own_tokens_ = 0;
  PhaseSeconds before_{};
  std::array<std::vector<float>, update_phases> phases_;
  std::vector<float> updates_;
  std::vector<Work> work_;
  std::vector<float> rates_;
  std::vector<float> pauses_;
};

/// The most that any rank has used, in MB. Collective.
Scores peak_memory(World& world);

}  // namespace lockstep::detail
