#pragma once

#include <cstdint>

// The loops of the fused operators on CPUs. Each takes `count` contiguous values: one row, or any part of a tensor.
namespace lockstep::detail::kernels {

/// Each value is kept or dropped by a hash of `key` and its column: its index, or its entry of `columns` if those are
/// not null.
void dropout(int64_t count, const float* x, float* y, double rate, uint64_t key, const int64_t* columns);
void dropout(int64_t count, const double* x, double* y, double rate, uint64_t key, const int64_t* columns);

void tanh_gelu(int64_t count, const float* x, float* y);
void tanh_gelu_backward(int64_t count, const float* x, const float* y_gradient, float* x_gradient);

void swiglu(int64_t count, const float* gate, const float* up, float* y);
void swiglu_backward(int64_t count, const float* gate, const float* up, const float* y_gradient, float* gate_gradient,
                     float* up_gradient);

void rms_norm(int64_t count, const float* x, const float* weight, float eps, float* y);
/// It adds to `weight_gradient`.
void rms_norm_backward(int64_t count, const float* x, const float* weight, float eps, const float* y_gradient,
                       float* x_gradient, float* weight_gradient);

void rotary(int64_t count, const float* x, const float* cos, const float* sin, float* y);
void rotary_backward(int64_t count, const float* y_gradient, const float* cos, const float* sin, float* x_gradient);

/// Returns the cross-entropy of one row of scores, and replaces them with its gradient.
float cross_entropy(int64_t count, float* scores, int64_t label);

}  // namespace lockstep::detail::kernels
