#pragma once

#include <functional>
#include <vector>

#include <lockstep/io/weights.h>

namespace lockstep {

using Stretch = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

/// Activation checkpointing: runs `stretch` and keeps only its inputs, and runs it again during backward. That gives
/// the same bits, dropout included, for a second forward pass.
///
/// `weights` are those that it uses. Every other tensor that needs a gradient must be among `inputs`, and backward
/// throws if one is not. The stretch lives until backward, so it must own what it captures. It gives no second
/// derivatives.
std::vector<at::Tensor> recompute(const Weights& weights, const Stretch& stretch,
                                  const std::vector<at::Tensor>& inputs);

inline at::Tensor recompute(const Weights& weights, const std::function<at::Tensor(const at::Tensor&)>& stretch,
                            const at::Tensor& input) {
  const Stretch on_lists = [stretch](const std::vector<at::Tensor>& inputs) {
    return std::vector{stretch(inputs.front())};
  };
  return recompute(weights, on_lists, std::vector{input}).front();
}

}  // namespace lockstep
