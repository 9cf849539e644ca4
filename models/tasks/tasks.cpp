#include <limits>

#include <lockstep/models/supervised_task.h>
#include <lockstep/models/tasks.h>

namespace lockstep {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

// The scores at some places of the flattened batch. Padding is most of a batch of histories, and scoring every item
// there would be most of the work.
at::Tensor scores_at(const Model& model, const MicroBatch& micro, const at::Tensor& places_on_host) {
  ModelRequest request = request_for(micro);
  const at::Tensor& places = request.scored_places = places_on_host.to(micro["x"].device());
  const at::Tensor scores = model.forward(request).scores;
  if (!scores.defined())
    throw InputError("the model returns no scores, so nothing can be ranked. Export it with them.");
  return scores.dim() == 2 ? scores : scores.flatten(0, 1).index_select(0, places);
}

at::Tensor last_scores(const Model& model, const MicroBatch& micro) {
  const at::Tensor& mask = micro.on_host.at("mask");
  return scores_at(model, micro, (at::arange(mask.size(0)) * mask.size(1)) + mask.sum(1) - 1);
}

at::Tensor likeliest(const at::Tensor& scores, int64_t choices) {
  const auto [probabilities, ids] = scores.softmax(1, at::kDouble).topk(std::min(choices, scores.size(1)));
  return at::stack({ids.to(at::kDouble), probabilities}, 1);
}

Objective squared_error_in(const at::Tensor& deviations) {
  if (!deviations.defined()) return squared_error;
  return [on_host = deviations, on_device = deviations](const at::Tensor& scores, const at::Tensor& targets) mutable {
    on_device = on_device.to(scores.device());
    return squared_error(scores / on_device, targets.view(scores.sizes()) / on_host);
  };
}

// A class for each token.
class TokenTask : public SupervisedTask {
 public:
  explicit TokenTask(const Model& model) : SupervisedTask(model, cross_entropy) {}

  Evaluation streamed_evaluation_step(const MicroBatch& micro, const ScoreSink& sink) final {
    return evaluate_into(micro, sink);
  }
};

class TagTask final : public TokenTask {
 public:
  using TokenTask::TokenTask;

  at::Tensor prediction_step(const MicroBatch& micro) override {
    return SupervisedTask::prediction_step(micro).masked_fill(micro["mask"].logical_not().unsqueeze(2), ignored_label);
  }
};

class SequenceToSequenceTask final : public TokenTask {
 public:
  using TokenTask::TokenTask;

  at::Tensor prediction_step(const MicroBatch& /*micro*/) override {
    throw InputError(
        "a seq2seq model predicts by generating, which Lockstep does not do. Write the model with `lockstep save`, "
        "and generate with Transformers.");
  }
};

class NextTokenTask final : public TokenTask {
 public:
  NextTokenTask(const Model& model, int64_t choices) : TokenTask(model), model_(model), choices_(choices) {}

  at::Tensor prediction_step(const MicroBatch& micro) override {
    return likeliest(last_scores(model_, micro), choices_);
  }

 private:
  Model model_;
  int64_t choices_;
};

class NextItemTask final : public Task {
 public:
  NextItemTask(Model model, int64_t choices) : model_(std::move(model)), choices_(choices) {
    add_module("", model_.module);
  }

  Loss training_step(const MicroBatch& micro) override {
    const at::Tensor targets = micro.on_host.at("y").flatten();
    const at::Tensor places = targets.ne(ignored_label).nonzero().view(-1);
    return cross_entropy(scores_at(model_, micro, places), targets.index_select(0, places));
  }

  Evaluation evaluation_step(const MicroBatch& micro) override {
    const at::Tensor scores = last_scores(model_, micro);
    const at::Tensor& targets = micro.on_host.at("y");
    return {.loss = cross_entropy(scores, targets), .predictions = unseen(scores, micro), .labels = targets};
  }

  at::Tensor prediction_step(const MicroBatch& micro) override {
    return likeliest(unseen(last_scores(model_, micro), micro), choices_);
  }

  bool has_batch_norm() const override { return model_.has_batch_norm || Task::has_batch_norm(); }
  std::string obstacle_to_sharding() const override { return model_.obstacle_to_sharding; }

 private:
  static at::Tensor unseen(const at::Tensor& scores, const MicroBatch& micro) {
    at::Tensor ranked = scores.scatter(1, micro["seen"], never);
    ranked.narrow(1, 0, Preprocessing::unknown_token + 1).fill_(never);
    return ranked;
  }

  Model model_;
  int64_t choices_;
};

}  // namespace

std::unique_ptr<Task> make_task(Model model, Target target, int64_t choices) {
  switch (target) {
    case Target::next_item:
      return std::make_unique<NextItemTask>(std::move(model), choices);
    case Target::next_token:
      return std::make_unique<NextTokenTask>(model, choices);
    case Target::tags:
      return std::make_unique<TagTask>(model);
    case Target::target_tokens:
      return std::make_unique<SequenceToSequenceTask>(model);
    case Target::label_sets:
      return std::make_unique<SupervisedTask>(std::move(model), binary_cross_entropy);
    case Target::values:
    case Target::inputs:
      return std::make_unique<SupervisedTask>(model, squared_error_in(model.target_deviations));
    default:
      return std::make_unique<SupervisedTask>(std::move(model), cross_entropy);
  }
}

}  // namespace lockstep
