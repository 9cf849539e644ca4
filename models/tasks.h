#pragma once

#include <lockstep/models/model.h>
#include <lockstep/trainers/task.h>

namespace lockstep {

/// As the arguments of torch.nn.CrossEntropyLoss.
struct CrossEntropyOptions {
  std::vector<double> class_weights;
  double label_smoothing = 0;
};

/// Weights by which each class counts as much as any other, as scikit-learn's `balanced`.
std::vector<double> balanced_class_weights(const std::vector<int64_t>& counts);

/// The same model with that loss of its scores and `y`. A loss of its own must be their plain cross-entropy.
Model with_cross_entropy(Model model, const CrossEntropyOptions& options);

/// The task that trains `model` on what load_data gives for `target`.
///
/// It predicts scores, but for the next token or item: there a sample's prediction has two rows, the ids of the
/// `choices` likeliest and their probabilities. Items that a user has seen are never ranked.
std::unique_ptr<Task> make_task(Model model, Target target, int64_t choices = 10);

}  // namespace lockstep
