#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/io/data.h>
#include <lockstep/models/model_options.h>
#include <lockstep/trainers/loss.h>

namespace torch::nn {
class Module;
}

namespace lockstep {

/// A batch, and what is wanted of it. A model may ignore all but the batch.
struct ModelRequest : Batch {
  ModelRequest(Batch batch) : Batch(std::move(batch)) {}  // NOLINT(google-explicit-constructor): it asks for all.

  /// The same fields on the CPU, if they are at hand.
  Batch on_host;
  /// For dropout that does not depend on the batch around a sample; see MicroBatch::sample_seeds.
  std::vector<uint64_t> sample_seeds;
  /// Without it, a model that returns a loss need not return scores.
  bool wants_scores = true;
  /// The caller's loss is the mean cross-entropy of the scores and `y`, so the model may return that in their place.
  bool takes_cross_entropy = false;
  /// If there is one, a model that returns no scores must give it those of all labelled tokens.
  ScoreSink score_sink;
  /// If defined, the only tokens worth scoring, by their places in the flattened batch. A model that heeds it returns
  /// a row of scores for each.
  at::Tensor scored_places;
};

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
  /// Other results with a row for each sample, which `train predict` writes beside the scores.
  TensorMap more;
};

/// A module, and how to run it on a batch.
struct Model {
  std::shared_ptr<torch::nn::Module> module;
  std::function<ModelOutput(const ModelRequest&)> forward;
  /// Whether it is known never to write to its weights in forward, so that a node's ranks can share them.
  bool leaves_weights_alone = false;
  /// Why its weights cannot be sharded; empty if they can.
  std::string obstacle_to_sharding = "it is neither exported nor the built-in transformer";
  /// Its loss scores each token against the label of the next, as a causal language model of Transformers does.
  bool shifts_labels = false;
  /// It has batch norm that is no module of LibTorch's.
  bool has_batch_norm = false;
  /// Its training pass calls `all_gather_rows`.
  bool gathers_rows = false;
  /// It gives values for each step of a sequence; or it takes graphs, and its scores and `y` have a row for each node.
  bool scores_each_step = false;
  bool scores_each_node = false;
  /// If not empty, the batch's field that marks the nodes whose labels count.
  std::string node_mask;
  /// It learns scaled targets, and its scores are in the file's units. Errors count in units of these deviations.
  at::Tensor target_deviations;
};

/// In numbers, not bytes.
struct ModelSize {
  /// Those that are trained.
  double parameters = 0;
  /// What a training pass holds for one sample of the longest length.
  double activations = 0;
  /// Those of a sample's scores that exist only a chunk at a time.
  double chunked_scores = 0;
  double largest_parameter = 0;
  double frozen_bytes = 0;
  /// What `activations` would be if its blocks ran again in backward; 0 if they cannot, or already do.
  double recomputed_activations = 0;
};

/// What the data asks of a model.
struct ModelShape {
  /// For sequences it starts with the longest length.
  std::vector<int64_t> sample;
  int64_t outputs = 0;
  /// Above 0, the inputs are token ids below this.
  int64_t vocabulary = 0;
  Target target = Target::classes;
  Scaling target_scaling;
  /// The last values of a sample are ids, each below one of these.
  std::vector<int64_t> embedded;
  /// As in Preprocessing.
  bool targets_each_element = false;
  /// For sharding: a model that can, draws its initial weights only when a Trainer asks for them.
  bool leave_weights_unread = false;
  /// Is given a model's size before any of it is allocated, and throws if that is too much.
  std::function<void(const ModelSize&)> require_room = require_room_for_weights;

  static void require_room_for_weights(const ModelSize& size);
  static ModelShape of(const Preprocessing& learnt, Target target);
  bool scores_each_token() const;
};

/// What a built-in model asks of the data. An unknown name, or a target that it cannot learn, is an InputError.
ModelNeeds needs_of_model(const std::string& name, Target target);

/// That of a built-in model, which is not made.
ModelSize size_of_model(const std::string& name, ModelOptions& options, ModelShape shape);

/// A built-in model, with weights from LibTorch's global generator. docs/models.md lists them.
Model make_model(const std::string& name, ModelOptions& options, const ModelShape& shape);

}  // namespace lockstep
