#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include <lockstep/runtime/world.h>

namespace lockstep {

namespace detail {
class Alarm;
}

/// Raises Flag::leave in time to save before a limit, or before the Slurm job's own end if that is sooner.
/// Rank 0 keeps the clock.
class Deadline {
 public:
  /// `limit_seconds` counts from the start of the process.
  Deadline(const World& world, std::optional<double> limit_seconds);
  ~Deadline();
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;

  /// Says that leaving may take this long. The longest so far is allowed for, on top of a margin of a tenth of the
  /// time, between one second and one minute.
  void allow(double seconds);

  /// Whether the run must leave within that time. Only rank 0 knows; the others are told no.
  bool is_within(double seconds) const;

 private:
  void ring();

  mutable std::mutex mutex_;
  double own_limit_ = 0;  // Seconds from the start of the process, as the next is.
  double limit_ = 0;
  double allowed_ = 0;
  std::unique_ptr<detail::Alarm> alarm_;
};

}  // namespace lockstep
