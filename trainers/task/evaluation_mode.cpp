#include <torch/nn/module.h>

#include <lockstep/trainers/task/evaluation_mode.h>

namespace lockstep::detail {

EvaluationMode::EvaluationMode(const Task& task) {
  for (const auto& [name, top] : task.modules()) {
    for (const auto& module : top->modules()) earlier_.emplace_back(module, module->is_training());
  }
  for (const auto& [name, top] : task.modules()) top->eval();
}

// Parents come first, so each child has the last word on its own mode.
EvaluationMode::~EvaluationMode() {
  for (const auto& [module, was_training] : earlier_) module->train(was_training);
}

}  // namespace lockstep::detail
