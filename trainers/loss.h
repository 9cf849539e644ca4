#pragma once

#include <functional>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// What a micro-batch gives.
struct Loss {
  /// The mean over the micro-batch. It is what gets minimised, and is logged as `loss`.
  at::Tensor value;
  /// How many things it is the mean of: samples, or unmasked tokens. With 0 the value counts for nothing.
  double weight = 1;
  /// More means to log under their own names, such as the terms of the loss.
  TensorMap parts;
  /// For a graph that another optimizer is still to go back through.
  bool keep_graph = false;
};

/// Is given the scores of some labelled tokens, a row for each, and their labels on the CPU.
using ScoreSink = std::function<void(const at::Tensor& scores, const at::Tensor& labels)>;

}  // namespace lockstep
