#pragma once

#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/dispatch/operator_override.h>

namespace lockstep::detail {

/// While the result lives, matrix products on CPUs put gradients where a GradientPlacement wants them, and use the
/// kernels of small_gemm.h and onednn.h where those suit.
[[nodiscard]] OperatorOverride override_gemm();

/// result = left right, or with `add` result += left right, by the fastest library for the device. It has no gradient.
/// If `right` has another type than `left`, it is converted a block at a time.
void multiply_into(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right, bool add = false);

}  // namespace lockstep::detail
