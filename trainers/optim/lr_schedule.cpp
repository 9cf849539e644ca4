#include <algorithm>
#include <cmath>
#include <numbers>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/optim/lr_schedule.h>

namespace lockstep::detail {
namespace {

using Shape = Schedule::Shape;

double final_polynomial_rate(const Schedule& schedule) { return schedule.min_lr.value_or(1e-7); }

double half_cosine(double progress) { return 0.5 * (1 + std::cos(std::numbers::pi * progress)); }

// `progress` runs from 0 at the end of the warm-up to 1 at the end of the run.
double factor_after_warmup(const Schedule& schedule, int64_t updates_done, double progress, double base_rate) {
  switch (schedule.shape) {
    case Shape::linear:
      return 1 - progress;
    case Shape::cosine:
      return half_cosine(progress);
    case Shape::cosine_restarts:
      return progress >= 1 ? 0 : half_cosine(std::fmod(static_cast<double>(schedule.cycles) * progress, 1.0));
    case Shape::polynomial:
      return std::lerp(final_polynomial_rate(schedule) / base_rate, 1.0, std::pow(1 - progress, schedule.power));
    case Shape::piecewise: {
      const auto next = schedule.factors.upper_bound(updates_done);
      return next == schedule.factors.begin() ? 1 : std::prev(next)->second;
    }
    case Shape::function:
      return schedule.function(updates_done);
    default:
      return 1;
  }
}

}  // namespace

void validate(const Schedule& schedule, double base_rate) {
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw InputError(message);
  };
  const Shape shape = schedule.shape;
  const bool decays =
      shape == Shape::linear || shape == Shape::cosine || shape == Shape::cosine_restarts || shape == Shape::polynomial;
  require(schedule.warmup >= 0 && (schedule.warmup < 1 || schedule.warmup == std::floor(schedule.warmup)),
          concat(option("warmup"), " must be a whole number of updates, or a fraction from 0 to below 1."));
  require(schedule.updates || (!decays && (schedule.warmup == 0 || schedule.warmup >= 1)),
          "this schedule needs the length of the run. Set Schedule::updates, as in loader.updates_in(epochs).");
  require(schedule.cycles >= 1, concat(option("cycles"), " must be at least 1."));
  require(schedule.power > 0, concat(option("power"), " must be above 0."));
  require(schedule.min_lr.value_or(0) >= 0, concat(option("min-lr"), " must not be negative."));
  require(shape != Shape::polynomial || final_polynomial_rate(schedule) < base_rate,
          concat(option("min-lr"), " must be below ", option("lr"), "."));
  require((shape == Shape::piecewise) != schedule.factors.empty(),
          concat(option("schedule", "piecewise"), " and ", option("milestones"),
                 ", as in 1000:0.1,2000:0.01, go together."));
  require(
      std::ranges::all_of(schedule.factors, [](const auto& entry) { return entry.first >= 0 && entry.second >= 0; }),
      concat(option("milestones"), " must not be negative."));
  require(schedule.plateau_factor > 0 && schedule.plateau_factor < 1,
          concat(option("plateau-factor"), " must be between 0 and 1."));
  require(schedule.plateau_patience >= 0, concat(option("plateau-patience"), " must not be negative."));
  require((shape == Shape::function) == static_cast<bool>(schedule.function),
          "Schedule::Shape::function and Schedule::function go together.");
}

void Plateau::observe(const Schedule& schedule, double value, Direction direction) {
  constexpr double threshold = 1e-4;
  const double sign = direction == Direction::lower_is_better ? 1 : -1;
  if (best ? sign * value < (sign * *best) - (threshold * std::abs(*best)) : !std::isnan(value)) {
    best = value;
    waited = 0;
  } else if (++waited > schedule.plateau_patience) {
    ++reductions;
    waited = 0;
  }
}

void Plateau::save(StateWriter& state) const {
  if (best) state.put("best", *best);
  state.put("waited", waited);
  state.put("reductions", reductions);
}

void Plateau::load(StateReader& state) {
  best = state.has("best") ? std::optional(state.number("best")) : std::nullopt;
  waited = state.integer("waited");
  reductions = state.integer("reductions");
}

double scheduled_rate(const Schedule& schedule, const Plateau& plateau, int64_t updates_done, double rate,
                      double base_rate) {
  const auto done = static_cast<double>(updates_done);
  const double length = schedule.updates ? static_cast<double>((*schedule.updates)()) : 0;
  const double warmup = schedule.warmup < 1 ? std::ceil(length * schedule.warmup) : schedule.warmup;
  if (schedule.shape == Shape::plateau) {
    const double reduced = rate * std::pow(schedule.plateau_factor, plateau.reductions);
    rate = std::max(reduced, std::min(rate, schedule.min_lr.value_or(0)));
  }
  if (done < warmup) return rate * (done / warmup);
  const double progress = std::min(1.0, (done - warmup) / std::max(1.0, length - warmup));
  return rate * factor_after_warmup(schedule, updates_done, progress, base_rate);
}

}  // namespace lockstep::detail
