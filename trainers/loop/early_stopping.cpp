#include <cmath>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/io/run_folder.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/loop/early_stopping.h>

namespace lockstep::detail {

double EarlyStopping::judge(const Record& validation, const Weights& weights) {
  struct Verdict {
    double value = NAN;
    bool improved = false;
  } verdict;
  on_main(world_, [&] {
    const auto found = validation.scores.find(options_.name);
    if (found == validation.scores.end()) {
      throw InputError("validation gave no ", quote(options_.name),
                       " to monitor. Check that its labels are not all "
                       "-100, and that the task's evaluation_step returns it.");
    }
    verdict.value = found->second;
    const double gain =
        direction_ == Direction::lower_is_better ? best_value_ - verdict.value : verdict.value - best_value_;
    verdict.improved = best_ ? gain > options_.min_improvement : !std::isnan(verdict.value);
  });
  verdict = broadcast_object(world_, verdict);

  since_best_ = verdict.improved ? 0 : since_best_ + 1;
  if (verdict.improved) {
    best_ = validation;
    best_value_ = verdict.value;
    best_weights_.clear();
    best_weights_ = weights.mapped(
        [](const at::Tensor& tensor) { return tensor.to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true); });
  }
  return verdict.value;
}

void EarlyStopping::save(StateWriter& state) const {
  state.put("evaluations_since", since_best_);
  if (!best_) return;
  state.put("monitor", options_.name);
  state.put("value", best_value_);
  state.put("record", to_lines({*best_}));
  StateWriter weights = state.section("model");
  for (const auto& [name, tensor] : best_weights_) weights.put_replicated(name, tensor);
}

void EarlyStopping::load(StateReader& state) {
  since_best_ = state.integer("evaluations_since");
  if (!state.has("record")) return;
  state.expect("monitor", options_.name, option("monitor"));
  best_value_ = state.number("value");
  best_ = from_lines(state.text("record")).at(0);
  const StateReader weights = state.section("model");
  Weights sharded;
  std::ranges::copy_if(model_.parameters, std::back_inserter(sharded.parameters),
                       [&](const auto& each) { return is_sharded(each.second) && weights.has(each.first); });
  best_weights_ = sharded.mapped([](const at::Tensor& piece) { return at::empty(piece.sizes(), piece.scalar_type()); });
  for (const std::string& name : weights.tensor_names()) {
    if (best_weights_.contains(name)) {
      weights.read_into(name, best_weights_[name]);
    } else {
      best_weights_[name] = weights.tensor(name);
    }
  }
}

}  // namespace lockstep::detail
