#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include <lockstep/trainers/callback.h>
#include <lockstep/trainers/optimizer.h>

namespace torch::nn {
class Module;
}

namespace lockstep {

/// What a batch gives in validation and test. Each part is optional.
struct Evaluation {
  Loss loss;
  /// One row for each sample; for the metrics and the files of predictions.
  at::Tensor predictions;
  at::Tensor labels;
  /// The predictions have gone to a sink.
  bool streamed = false;
};

/// By the name of the module that each trains. A single optimizer for all modules has the empty name.
using Optimizers = std::map<std::string, Optimizer>;
using StepResults = std::map<std::string, StepResult>;

/// What a Trainer trains: named modules, and how a batch becomes a loss. It has a callback's hooks, too.
class Task : public Callback {
 public:
  using Modules = std::map<std::string, std::shared_ptr<torch::nn::Module>>;

  virtual Loss training_step(const MicroBatch& micro);
  /// By default the training loss alone.
  virtual Evaluation evaluation_step(const MicroBatch& micro);
  /// Is called in place of `evaluation_step` where the predictions are needed only for built-in sums over labelled
  /// tokens. It may hand those to `sink` a few at a time, and then returns no predictions.
  virtual Evaluation streamed_evaluation_step(const MicroBatch& micro, const ScoreSink& /*sink*/) {
    return evaluation_step(micro);
  }
  /// By default the evaluation's predictions. Override it if the data to predict has no labels.
  virtual at::Tensor prediction_step(const MicroBatch& micro);
  /// A whole update. By default it descends along `training_step`; override it to use several optimizers.
  virtual StepResults update(const Update& update, Optimizers& optimizers);

  /// Whether training takes statistics over a batch. By default, whether a module in training mode is named as one.
  virtual bool has_batch_norm() const;

  /// Whether `training_step` calls `all_gather_rows`. An update is then one micro-batch of each rank, and evaluation
  /// takes batches of the update's size.
  virtual bool gathers_rows() const { return false; }

  /// Why its weights cannot be sharded; empty if they can.
  virtual std::string obstacle_to_sharding() const { return "the task does not say where it reads its weights"; }

  const Modules& modules() const { return modules_; }
  /// Of all modules, as `<module>.<weight>`. Those of the module with no name keep their own names.
  Weights weights() const;
  Weights weights(const std::string& module) const;

 protected:
  /// Takes a module holder, such as torch::nn::Linear, or a shared pointer, and returns it.
  template <class Holder>
  Holder add_module(const std::string& name, Holder module) {
    if constexpr (requires { module.ptr(); }) {
      adopt(name, module.ptr());
    } else {
      adopt(name, module);
    }
    return module;
  }

 private:
  void adopt(const std::string& name, std::shared_ptr<torch::nn::Module> module);

  Modules modules_;
};

}  // namespace lockstep
