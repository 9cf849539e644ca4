#include <lockstep/cli/options/task_kind.h>

namespace lockstep::cli {

TaskKind task_kind(Options& options) {
  using enum MetricFamily;
  if (options.given("window")) options.assume("task", "regress");
  return options.choice<TaskKind>(
      "task", {{"classify", {Target::classes, "mlp", "accuracy", {classification, ranking}}},
               {"regress", {Target::values, "mlp", "rmse,mae,r2", {regression}}},
               {"multilabel", {Target::label_sets, "mlp", "f1_micro,f1_macro", {classification, ranking}}},
               {"tag", {Target::tags, "transformer", "accuracy,f1_macro", {classification}}},
               {"language-model", {Target::next_token, "transformer", "perplexity", {classification}}},
               {"seq2seq", {Target::target_tokens, "transformer", "perplexity", {classification}}},
               {"next-item", {Target::next_item, "transformer", "hit@10,ndcg@10", {ranking}}},
               {"autoencode", {Target::inputs, "mlp", "mse", {regression}}}});
}

std::string describe_data(const Data& data, const TaskKind& task) {
  const auto size = [](const auto& part) { return part ? part->size() : 0; };
  const Preprocessing& learnt = data.preprocessing;
  const std::string shape = learnt.graphs ? concat("up to ", counted(learnt.sample_shape.front(), "node"))
                                          : concat("shape [", join(learnt.sample_shape), ']');
  const std::string inputs = learnt.tokens.empty() ? shape
                                                   : concat("up to ", counted(learnt.max_length, "token"), " (",
                                                            learnt.tokens, ") of ", learnt.vocabulary_size, " kinds");
  const std::string outputs =
      task.has_classes() ? concat(learnt.outputs, " classes") : counted(learnt.outputs, "target");
  return concat(size(data.train), " training, ", size(data.valid), " validation and ", size(data.test),
                " test samples of ", inputs,
                learnt.label.empty() ? "" : concat("; ", outputs, " from ", quote(learnt.label)));
}

}  // namespace lockstep::cli
