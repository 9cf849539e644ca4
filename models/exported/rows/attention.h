#pragma once

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/trainers/operators.h>

// Dropout and attention on whole tensors, with the draws that their packed forms also make.
namespace lockstep::exported {

/// One node's key for each sample of the batch. There are none on a GPU, where PyTorch's own dropout is used.
using SampleKeys = std::vector<uint64_t>;

/// The samples are taken to lie along the first axis, each with as many entries as the others.
at::Tensor drop_whole(const at::Tensor& x, double rate, const SampleKeys& keys);

/// The arguments of aten::scaled_dot_product_attention.
struct Attention {
  explicit Attention(const Values& arguments);

  at::Tensor query, key, value, mask;
  double rate;
  bool is_causal;
  std::optional<double> scale;
  bool grouped;

  /// By PyTorch's kernels, with their dropout.
  at::Tensor run() const;
  /// With `drop` for the dropout of the attention weights.
  at::Tensor run(const std::function<at::Tensor(const at::Tensor&)>& drop) const;
};

/// What is at most this in an additive mask hides a key.
double hiding_level(at::ScalarType type);

}  // namespace lockstep::exported
