#pragma once

#include <functional>
#include <vector>

#include <lockstep/runtime/tensor.h>

namespace lockstep::detail {

using Tensors = std::vector<at::Tensor>;

/// An operator with a backward pass of its own.
struct CustomGradient {
  /// It runs without autograd, and appends to `saved` what backward needs.
  std::function<at::Tensor(const Tensors& inputs, Tensors& saved)> forward;
  /// Returns a gradient for each input; those that are not `wanted` may be undefined.
  std::function<Tensors(const at::Tensor& gradient, const Tensors& saved, const std::vector<bool>& wanted)> backward;
  /// The same result from ATen's operators, for a backward pass that is itself differentiated. With it, `saved` starts
  /// with the inputs. Without it, `backward` must be differentiable.
  std::function<at::Tensor(const Tensors& inputs)> reference;
};

at::Tensor run_with_gradient(CustomGradient custom, const Tensors& inputs);

/// Calls `work(begin, end)` for ranges of rows that cover `rows`, on LibTorch's threads.
void for_ranges(int64_t rows, int64_t rows_in_range, const std::function<void(int64_t, int64_t)>& work);

/// How many rows of that width are worth a call.
inline int64_t rows_for_a_range(int64_t width) { return 1 + (32768 / (width + 1)); }

}  // namespace lockstep::detail
