#pragma once

#include <functional>
#include <vector>

#include <lockstep/io/weights.h>

namespace lockstep {

using CheckpointedFunction = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

/// Activation checkpointing: runs `function` and keeps only its inputs, and runs it again during backward. That gives
/// the same bits, dropout included, for a second forward pass.
///
/// `weights` are those that it uses. Every other tensor that needs a gradient must be among `inputs`, and backward
/// throws if one is not. The function lives until backward, so it must own what it captures. It gives no second
/// derivatives.
std::vector<at::Tensor> recompute(const Weights& weights, const CheckpointedFunction& function,
                                  const std::vector<at::Tensor>& inputs);

inline at::Tensor recompute(const Weights& weights, const std::function<at::Tensor(const at::Tensor&)>& function,
                            const at::Tensor& input) {
  const CheckpointedFunction on_lists = [function](const std::vector<at::Tensor>& inputs) {
    return std::vector{function(inputs.front())};
  };
  return recompute(weights, on_lists, std::vector{input}).front();
}

}  // namespace lockstep
