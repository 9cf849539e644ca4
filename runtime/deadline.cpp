#include <algorithm>

#include <lockstep/runtime/deadline.h>
#include <lockstep/runtime/detail/activity.h>
#include <lockstep/runtime/detail/alarm.h>
#include <lockstep/runtime/detail/slurm.h>

namespace lockstep {
namespace {

const double process_start = detail::now_seconds();

}  // namespace

Deadline::Deadline(const World& world, std::optional<double> limit_seconds) {
  if (!world.is_main()) return;
  const SlowPhase phase("asking Slurm for the job's end");
  if (const auto left = detail::slurm_seconds_left()) {
    const double of_job = detail::now_seconds() + *left - process_start;
    limit_seconds = std::min(limit_seconds.value_or(of_job), of_job);
  }
  if (!limit_seconds) return;
  end_ = process_start + *limit_seconds - std::clamp(*limit_seconds / 10, 1.0, 60.0);
  world.print("Limit:   ", readable_duration(std::max(0.0, end_ - detail::now_seconds())),
              " from now at the latest, the run saves and leaves");
  alarm_ = std::make_unique<detail::Alarm>(end_, [] { World::flags().raise(Flag::leave); });
}

Deadline::~Deadline() = default;

void Deadline::allow(double seconds) {
  if (!alarm_ || seconds <= allowed_) return;
  allowed_ = seconds;
  alarm_->move_to(end_ - allowed_);
}

}  // namespace lockstep
