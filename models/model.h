#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/io/dataset.h>
#include <lockstep/models/model_options.h>

namespace torch::nn {
class Module;
}

namespace lockstep {

struct ModelOutput {
  /// Logits or predicted values. The task makes its loss of them, unless there is a `loss`.
  at::Tensor scores;
  /// The model's own mean loss, with how many things it is the mean of if that is not the task's count.
  at::Tensor loss;
  std::optional<double> weight;
  /// Added to the loss: a regulariser, say.
  at::Tensor auxiliary_loss;
  /// More scalars to log.
  TensorMap parts;
};

/// A module, and how to run it on a batch.
struct Model {
  std::shared_ptr<torch::nn::Module> module;
  std::function<ModelOutput(const Batch&)> forward;
  /// Whether it is known never to write to its weights in forward, so that a node's ranks can share them.
  bool leaves_weights_alone = false;
};

/// What the data asks of a model.
struct ModelShape {
  std::vector<int64_t> sample;
  int64_t outputs = 0;
};

/// A built-in model, with weights from LibTorch's global generator. docs/models.md lists them.
Model make_model(const std::string& name, ModelOptions& options, const ModelShape& shape);

}  // namespace lockstep
