#pragma once

#include <deque>
#include <optional>
#include <vector>

#include <c10/core/Event.h>

#include <lockstep/runtime/timeline.h>

namespace lockstep::detail {

/// Times an update's phases on a GPU, where the host's clock would only see them being queued. It never waits.
class DeviceClock {
 public:
  explicit DeviceClock(c10::Device device) : device_(device) {}
  ~DeviceClock();
  DeviceClock(const DeviceClock&) = delete;
  DeviceClock& operator=(const DeviceClock&) = delete;

  void start_update();
  /// `samples` comes back with the update's times.
  void end_update(double samples);

  struct Timed {
    PhaseSeconds seconds{};
    double samples = 0;
  };
  /// The oldest update that the GPU has finished and that has not been taken yet.
  std::optional<Timed> take();

 private:
  struct Mark {
    Phase begins;
    c10::Event event;
  };
  struct Marks {
    std::vector<Mark> marks;
    double samples = 0;
  };

  void mark(Phase phase);

  c10::Device device_;
  int64_t updates_ = 0;
  std::vector<Mark> open_;
  std::deque<Marks> ended_;
};

}  // namespace lockstep::detail
