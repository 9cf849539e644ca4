#include <torch/nn/module.h>

#include <lockstep/trainers/task.h>

namespace lockstep {

StepResult descend(Optimizer& optimizer, const Update& update, const std::function<Loss(const MicroBatch&)>& loss_of) {
  for (const MicroBatch& micro : update) {
    const Autocast autocast = optimizer.autocast();
    optimizer.backward(loss_of(micro), micro);
  }
  return optimizer.step();
}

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
