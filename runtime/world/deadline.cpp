#include <algorithm>
#include <cmath>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/deadline.h>
#include <lockstep/runtime/job/slurm.h>
#include <lockstep/runtime/threads/alarm.h>

namespace lockstep {
namespace {

const double process_start = detail::now_seconds();

double age() { return detail::now_seconds() - process_start; }
double margin(double limit) { return std::clamp(limit / 10, 1.0, 60.0); }
double time_to_leave(double limit) { return process_start + limit - margin(limit); }

}  // namespace

Deadline::Deadline(const World& world, std::optional<double> limit_seconds)
    : own_limit_(limit_seconds.value_or(HUGE_VAL)) {
  if (!world.is_main()) return;
  const SlowPhase phase("asking Slurm for the job's end");
  const double left = detail::slurm_seconds_left().value_or(HUGE_VAL);
  const std::scoped_lock lock(mutex_);
  limit_ = std::min(own_limit_, age() + left);
  if (std::isinf(limit_)) return;
  world.print("Limit:   ", readable_duration(std::max(0.0, time_to_leave(limit_) - detail::now_seconds())),
              " from now at the latest, the run saves and leaves");
  alarm_ = std::make_unique<detail::Alarm>(time_to_leave(limit_), [this] { ring(); });
}

Deadline::~Deadline() = default;

void Deadline::ring() {
  const std::scoped_lock lock(mutex_);
  const auto left = limit_ < own_limit_ ? detail::ask_slurm_for_seconds_left(margin(limit_) / 2) : std::nullopt;
  constexpr double clock_error = 2;
  if (const double limit = left ? std::min(own_limit_, age() + *left) : 0; limit > limit_ + clock_error) {
    limit_ = limit;
    if (const double time = time_to_leave(limit_) - allowed_; time > detail::now_seconds()) {
      log(Level::info, "Slurm has given this job more time, so the run goes on.");
      alarm_->move_to(time);
      return;
    }
  }
  World::flags().raise(Flag::leave);
}

void Deadline::allow(double seconds) {
  const std::scoped_lock lock(mutex_);
  if (!alarm_ || seconds <= allowed_) return;
  allowed_ = seconds;
  alarm_->move_to(time_to_leave(limit_) - allowed_);
}

bool Deadline::is_within(double seconds) const {
  const std::scoped_lock lock(mutex_);
  return alarm_ && detail::now_seconds() + seconds >= time_to_leave(limit_) - allowed_;
}

}  // namespace lockstep
