#pragma once

#include <cstdint>

// The three matrix products of a linear layer on a batch of few rows, for CPUs with AVX2. A general library first
// copies the weights into a layout of its own, and clears the result; with so few rows that costs as much as the
// product.
namespace lockstep::detail {

/// All matrices are contiguous, by rows.
struct LayerSizes {
  int64_t rows = 0;
  int64_t inputs = 0;
  int64_t outputs = 0;
};

/// Whether these kernels run on this CPU, and are faster than the library's for these sizes.
bool small_gemm_suits(const LayerSizes& sizes);

/// y = x weight' + bias. The bias may be null.
void small_gemm_forward(const LayerSizes& sizes, const float* x, const float* weight, const float* bias, float* y);
/// x_gradient = y_gradient weight.
void small_gemm_input_gradient(const LayerSizes& sizes, const float* y_gradient, const float* weight,
                               float* x_gradient);
/// weight_gradient = y_gradient' x.
void small_gemm_weight_gradient(const LayerSizes& sizes, const float* y_gradient, const float* x,
                                float* weight_gradient);

}  // namespace lockstep::detail
