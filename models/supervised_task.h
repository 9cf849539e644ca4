#pragma once

#include <lockstep/models/model.h>
#include <lockstep/trainers/task.h>

namespace lockstep {

/// A loss from scores and the targets `y`, which are on the CPU. Class labels of -100 do not count.
using Objective = std::function<Loss(const at::Tensor& scores, const at::Tensor& targets)>;

/// The classes are the scores' last dimension. The weight is the count of labels.
Loss cross_entropy(const at::Tensor& scores, const at::Tensor& targets);
/// The scores are logits, and the targets from 0 to 1 in the same shape.
Loss binary_cross_entropy(const at::Tensor& scores, const at::Tensor& targets);
/// A target of NaN does not count.
Loss squared_error(const at::Tensor& scores, const at::Tensor& targets);

/// Asks for all of a model's results on `micro`.
ModelRequest request_for(const MicroBatch& micro);

/// For graphs that are joined: values for each node as a row for each graph, padded to the largest of `node_counts`.
at::Tensor by_graph(const at::Tensor& values, const at::Tensor& node_counts, double padding = ignored_label);

/// Trains one model on batches with targets `y`. The loss is the model's own if it has one, and otherwise the
/// objective's; the model's auxiliary loss is added to either.
class SupervisedTask : public Task {
 public:
  SupervisedTask(Model model, Objective objective);

  Loss training_step(const MicroBatch& micro) override;
  Evaluation evaluation_step(const MicroBatch& micro) override;
  at::Tensor prediction_step(const MicroBatch& micro) override;
  bool has_batch_norm() const override { return model_.has_batch_norm || Task::has_batch_norm(); }
  bool gathers_rows() const override { return model_.gathers_rows; }
  std::string obstacle_to_sharding() const override { return model_.obstacle_to_sharding; }

 protected:
  /// A `streamed_evaluation_step`, for tasks that take `evaluation_step` as it is.
  Evaluation evaluate_into(const MicroBatch& micro, const ScoreSink& sink) const;

 private:
  ModelRequest request_for_loss(const MicroBatch& micro) const;
  Evaluation evaluation_of(const ModelOutput& output, const MicroBatch& micro) const;
  Loss loss_of(ModelOutput output, const MicroBatch& micro) const;

  Model model_;
  Objective objective_;
};

}  // namespace lockstep
