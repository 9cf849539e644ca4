#include <algorithm>

#include <torch/nn/module.h>

#include <lockstep/trainers/task.h>

namespace lockstep {

Loss Task::training_step(const MicroBatch& /*micro*/) {
  throw Error("this task has no training_step. Override it; or override update, and evaluation_step to evaluate.");
}

Evaluation Task::evaluation_step(const MicroBatch& micro) { return {.loss = training_step(micro)}; }

at::Tensor Task::prediction_step(const MicroBatch& micro) { return evaluation_step(micro).predictions; }

StepResults Task::update(const Update& update, Optimizers& optimizers) {
  if (optimizers.size() != 1)
    throw Error("a task with several optimizers must override update to say how they take turns");
  auto& [name, optimizer] = *optimizers.begin();
  return {{name, descend(optimizer, update, [this](const MicroBatch& micro) { return training_step(micro); })}};
}

bool Task::has_batch_norm() const {
  const auto is_batch_norm = [](const auto& module) {
    return module->is_training() && module->name().find("BatchNorm") != std::string::npos;
  };
  return std::ranges::any_of(
      modules_, [&](const auto& entry) { return std::ranges::any_of(entry.second->modules(), is_batch_norm); });
}

void Task::adopt(const std::string& name, std::shared_ptr<torch::nn::Module> module) {
  if (!module) throw Error("the module ", quote(name), " is null");
  if (!modules_.emplace(name, std::move(module)).second) throw Error("the task has two modules named ", quote(name));
}

Weights Task::weights() const {
  Weights all;
  for (const auto& [name, module] : modules_) all.add(name, module);
  return all;
}

Weights Task::weights(const std::string& module) const {
  std::vector<std::string> names;
  for (const auto& [name, each] : modules_) {
    if (name == module) return each;
    names.push_back(name);
  }
  throw InputError(unknown_name("module", module, names));
}

}  // namespace lockstep
