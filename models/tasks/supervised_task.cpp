#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/pad_sequence.h>

#include <lockstep/io/dataset.h>
#include <lockstep/models/supervised_task.h>

namespace lockstep {
namespace {

// On the host, so that a GPU is not waited for.
double counted_labels(const at::Tensor& labels) { return labels.ne(ignored_label).sum().item<double>(); }

double counted_targets(const at::Tensor& targets) {
  if (!targets.is_floating_point()) return counted_labels(targets);
  return static_cast<double>(targets.numel() - targets.isnan().sum().item<int64_t>());
}

}  // namespace

Loss cross_entropy(const at::Tensor& scores, const at::Tensor& targets) {
  const at::Tensor labels = targets.to(scores.device(), targets.scalar_type(), /*non_blocking=*/true);
  const bool per_token = scores.dim() > 2;
  // On a GPU, autocast would leave the softmax in bf16.
  const at::Tensor wide = at::isReducedFloatingType(scores.scalar_type()) ? scores.to(at::kFloat) : scores;
  return {
      .value = at::cross_entropy_loss(per_token ? wide.flatten(0, -2) : wide, per_token ? labels.flatten() : labels),
      .weight = counted_labels(targets)};
}

Loss binary_cross_entropy(const at::Tensor& scores, const at::Tensor& targets) {
  const at::Tensor marks = targets.to(scores.device(), targets.scalar_type(), /*non_blocking=*/true);
  const at::Tensor known = marks.ne(ignored_label).to(marks.scalar_type());
  const double count = counted_labels(targets);
  const at::Tensor sum = at::binary_cross_entropy_with_logits(scores, marks * known, known, {}, at::Reduction::Sum);
  return {.value = sum / std::max(count, 1.0), .weight = count};
}

Loss squared_error(const at::Tensor& scores, const at::Tensor& targets) {
  const at::Tensor values =
      targets.to(scores.device(), targets.scalar_type(), /*non_blocking=*/true).view(scores.sizes());
  const double count = counted_targets(targets);
  if (count == static_cast<double>(targets.numel())) return {.value = at::mse_loss(scores, values), .weight = count};
  return {.value = (scores - values).masked_fill(values.isnan(), 0).square().sum() / std::max(count, 1.0),
          .weight = count};
}

ModelRequest request_for(const MicroBatch& micro) {
  ModelRequest request(micro.batch);
  request.on_host = micro.on_host;
  request.sample_seeds = micro.sample_seeds();
  return request;
}

at::Tensor by_graph(const at::Tensor& values, const at::Tensor& node_counts, double padding) {
  const at::IntArrayRef counts(node_counts.const_data_ptr<int64_t>(), static_cast<size_t>(node_counts.numel()));
  return at::pad_sequence(values.split_with_sizes(counts), /*batch_first=*/true, padding);
}

SupervisedTask::SupervisedTask(Model model, Objective objective)
    : model_(std::move(model)), objective_(std::move(objective)) {
  add_module("", model_.module);
}

Loss SupervisedTask::loss_of(ModelOutput output, const MicroBatch& micro) const {
  const auto targets = micro.on_host.find("y");
  Loss loss;
  if (output.loss.defined()) {
    const bool has_targets = targets != micro.on_host.end();
    loss = {.value = output.loss,
            .weight = has_targets
                          ? counted_targets(model_.shifts_labels ? targets->second.slice(1, 1) : targets->second)
                          : static_cast<double>(micro.size())};
    loss.weight = output.weight.value_or(loss.weight);
  } else if (objective_ && output.scores.defined() && targets != micro.on_host.end()) {
    loss = objective_(output.scores, targets->second);
  } else {
    throw Error("the model returned no loss, and making one takes its scores, an objective and a field 'y'");
  }
  loss.parts.merge(output.parts);
  if (output.auxiliary_loss.defined()) {
    loss.parts["task_loss"] = loss.value;
    loss.parts["auxiliary_loss"] = output.auxiliary_loss;
    loss.value = loss.value + output.auxiliary_loss;
  }
  return loss;
}

ModelRequest SupervisedTask::request_for_loss(const MicroBatch& micro) const {
  ModelRequest request = request_for(micro);
  request.wants_scores = false;
  const auto* function = objective_.target<decltype(&cross_entropy)>();
  request.takes_cross_entropy = function != nullptr && *function == cross_entropy && micro.on_host.contains("y");
  return request;
}

Loss SupervisedTask::training_step(const MicroBatch& micro) {
  return loss_of(model_.forward(request_for_loss(micro)), micro);
}

Evaluation SupervisedTask::evaluation_step(const MicroBatch& micro) {
  return evaluation_of(model_.forward(request_for(micro)), micro);
}

Evaluation SupervisedTask::evaluate_into(const MicroBatch& micro, const ScoreSink& sink) const {
  ModelRequest request = request_for_loss(micro);
  request.score_sink = sink;
  Evaluation found = evaluation_of(model_.forward(request), micro);
  found.streamed = !found.predictions.defined();
  return found;
}

Evaluation SupervisedTask::evaluation_of(const ModelOutput& output, const MicroBatch& micro) const {
  const auto targets = micro.on_host.find("y");
  Evaluation found{.loss = loss_of(output, micro),
                   .predictions = output.scores,
                   .labels = targets != micro.on_host.end() ? targets->second : at::Tensor()};
  if (model_.shifts_labels && found.predictions.defined() && found.labels.defined()) {
    found.predictions = found.predictions.slice(1, 0, -1);
    found.labels = found.labels.slice(1, 1);
  }
  if (model_.scores_each_node && found.predictions.defined()) {
    const at::Tensor& counts = micro.on_host.at("x");
    const at::Tensor& labels = found.labels;
    found.predictions = by_graph(found.predictions, counts);
    if (labels.defined()) {
      const bool are_values = labels.is_floating_point();
      const double unlabelled = are_values ? NAN : static_cast<double>(ignored_label);
      at::Tensor rows = are_values ? labels.view({labels.size(0), -1}) : labels;
      if (!model_.node_mask.empty())
        rows = rows.index_fill(0, micro.on_host.at(model_.node_mask).eq(0).nonzero().view(-1), unlabelled);
      found.labels = by_graph(rows, counts, unlabelled);
    }
  }
  return found;
}

at::Tensor SupervisedTask::prediction_step(const MicroBatch& micro) {
  at::Tensor scores = model_.forward(request_for(micro)).scores;
  if (model_.scores_each_node) return by_graph(scores, micro.on_host.at("x"));
  if (!model_.scores_each_step) return scores;
  return scores.reshape({scores.size(0), scores.size(1), -1})
      .masked_fill(micro["mask"].logical_not().unsqueeze(2), ignored_label);
}

}  // namespace lockstep
