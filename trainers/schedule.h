#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

namespace lockstep {

/// A number of updates, or a way to get it later, such as Loader::updates_in.
class UpdateCount {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  UpdateCount(int64_t count) : count_([count] { return count; }) {}
  UpdateCount(std::function<int64_t()> count) : count_(std::move(count)) {}
  // NOLINTEND(google-explicit-constructor)

  int64_t operator()() const { return count_(); }

 private:
  std::function<int64_t()> count_;
};

/// How the learning rate changes with the updates applied so far. The formulas are those of Transformers, so a
/// warm-up starts from 0.
struct Schedule {
  enum class Shape : uint8_t { constant, linear, cosine, cosine_restarts, polynomial, piecewise, plateau, function };

  Shape shape = Shape::constant;
  /// In updates, or as a fraction of the length if below 1.
  double warmup = 0;
  /// The length of the run. A Trainer fills it in.
  std::optional<UpdateCount> updates;

  /// cosine_restarts: how often the rate falls to zero.
  int64_t cycles = 1;
  /// polynomial.
  double power = 1;
  /// polynomial: the final rate (1e-7). plateau: the lowest (0).
  std::optional<double> min_lr;
  /// piecewise: from each of these updates on, the rate is multiplied by its factor.
  std::map<int64_t, double> factors;
  /// plateau: the rate is multiplied by `plateau_factor` after more than `plateau_patience` evaluations that did not
  /// beat the best by a ten-thousandth, as in PyTorch.
  double plateau_factor = 0.1;
  int64_t plateau_patience = 10;
  /// function: the factor on the rate, given the updates so far.
  std::function<double(int64_t)> function;
};

}  // namespace lockstep
