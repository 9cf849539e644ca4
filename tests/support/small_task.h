#pragma once

#include <torch/nn/modules/linear.h>

#include <lockstep/trainers/trainer.h>

#include "support/support.h"

namespace lockstep::test {

/// Regression with dropout, in fp64 unless told otherwise.
struct SmallTask : Task {
  explicit SmallTask(at::ScalarType type = at::kDouble) {
    layer->to(type);
    layer->weight.detach().copy_(noise({2, 3}, 7));
    layer->bias.detach().zero_();
  }

  Evaluation evaluation_step(const MicroBatch& micro) override {
    const at::Tensor predictions = layer(at::dropout(micro["x"], dropout, layer->is_training()));
    return {.loss = {.value = at::mse_loss(predictions, micro["y"]), .weight = static_cast<double>(micro.size())},
            .predictions = predictions,
            .labels = micro["y"]};
  }
  Loss training_step(const MicroBatch& micro) override { return evaluation_step(micro).loss; }

  torch::nn::Linear layer = add_module("layer", torch::nn::Linear(3, 2));
  double dropout = 0.3;
};

inline DataPointer small_data(int64_t rows, at::ScalarType type = at::kDouble) {
  return dataset({{"x", noise({rows, 3}, 1).to(type)}, {"y", noise({rows, 2}, 2).to(type)}});
}

/// Overwrites the validation loss: evaluation i gets `losses[i]`.
struct ScriptedLosses : Callback {
  explicit ScriptedLosses(std::vector<double> script) : losses(std::move(script)) {}

  void after_epoch(Event& event) override {
    if (event.stage == Stage::valid) event.scores["loss"] = losses.at(static_cast<size_t>(seen++));
  }
  void save(StateWriter& state) const override { state.put("seen", seen); }
  void load(StateReader& state) override { seen = state.integer("seen"); }

  std::vector<double> losses;
  int64_t seen = 0;
};

/// Has the last rank raise a flag after one update, or with no `step` after each.
struct RaiseFlag : Callback {
  explicit RaiseFlag(Flag which, std::optional<int64_t> after = {}) : flag(which), step(after) {}

  void after_step(Event& event) override {
    const bool due = event.stage == Stage::train && event.step == step.value_or(event.step);
    if (due && world().rank() == world().size() - 1) World::flags().raise(flag);
  }

  Flag flag;
  std::optional<int64_t> step;
};

/// Calls `start` until it is no longer interrupted, and returns how often it was.
inline int restart_until_done(const std::function<void()>& start) {
  for (int interruptions = 0;; ++interruptions) {
    try {
      start();
      World::flags().take(Flag::leave);  // One raised in the last update would end the next test's run.
      return interruptions;
    } catch (const Interrupted&) {
      if (interruptions > 100) throw;
    }
  }
}

inline std::string as_text(const History& history) {
  std::ostringstream text;
  for (const Record& record : history) {
    text << record.split << ' ' << record.step << ' ' << record.epoch << std::hexfloat;
    for (const auto& [name, value] : record.scores) text << ' ' << name << '=' << value;
    text << '\n';
  }
  return text.str();
}

}  // namespace lockstep::test
