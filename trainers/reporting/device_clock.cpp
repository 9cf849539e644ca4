#include <utility>

#include <lockstep/runtime/streams.h>
#include <lockstep/trainers/reporting/device_clock.h>

namespace lockstep::detail {

DeviceClock::~DeviceClock() { observe_phases(nullptr); }

void DeviceClock::start_update() {
  // The events cost a small model some percent, and a sample of the updates gives the same medians.
  ++updates_;
  if (updates_ <= 64 || updates_ % 16 == 0) observe_phases([this](Phase phase) { mark(phase); });
}

void DeviceClock::mark(Phase phase) {
  if (phase == Phase::waiting || (!open_.empty() && open_.back().begins == phase)) return;
  open_.push_back({.begins = phase, .event = c10::Event(device_.type(), c10::EventFlag::BACKEND_DEFAULT)});
  open_.back().event.record(current_stream(device_));
}

void DeviceClock::end_update(double samples) {
  observe_phases(nullptr);
  if (!open_.empty()) ended_.push_back({.marks = std::exchange(open_, {}), .samples = samples});
}

std::optional<DeviceClock::Timed> DeviceClock::take() {
  if (ended_.empty() || !ended_.front().marks.back().event.query()) return std::nullopt;
  const auto& [marks, samples] = ended_.front();
  Timed timed{.samples = samples};
  for (size_t i = 1; i < marks.size(); ++i)
    timed.seconds[static_cast<size_t>(marks[i - 1].begins)] += marks[i - 1].event.elapsedTime(marks[i].event) / 1e3;
  ended_.pop_front();
  return timed;
}

}  // namespace lockstep::detail
