#pragma once

#include <lockstep/io/state.h>
#include <lockstep/trainers/direction.h>
#include <lockstep/trainers/schedule.h>

namespace lockstep::detail {

/// Throws an InputError for a schedule that cannot be followed.
void validate(const Schedule& schedule, double base_rate);

struct Plateau final : Stateful {
  std::optional<double> best;
  int64_t waited = 0;
  int64_t reductions = 0;

  void observe(const Schedule& schedule, double value, Direction direction);
  void save(StateWriter& state) const override;
  void load(StateReader& state) override;
};

/// The rate of a parameter whose own is `rate`, in an optimizer whose own is `base_rate`.
double scheduled_rate(const Schedule& schedule, const Plateau& plateau, int64_t updates_done, double rate,
                      double base_rate);

}  // namespace lockstep::detail
