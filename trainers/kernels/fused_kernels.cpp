#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <lockstep/runtime/vectorised.h>
#include <lockstep/trainers/kernels/exponential.h>
#include <lockstep/trainers/kernels/fused_kernels.h>

namespace lockstep::detail::kernels {
namespace {

float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// In lanes of a fixed number, so that every instruction set combines in the same order.
template <class Term, class Combine = std::plus<>>
float fold(int64_t count, Term term, float start = 0, Combine combine = {}) {
  constexpr int64_t width = 32;
  std::array<float, width> lanes{};
  lanes.fill(start);
  int64_t i = 0;
  for (; i + width <= count; i += width) {
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < width; ++lane) lanes[lane] = combine(lanes[lane], term(i + lane));
  }
  for (; i < count; ++i) lanes[0] = combine(lanes[0], term(i));
  return std::accumulate(lanes.begin(), lanes.end(), start, combine);
}

// The finaliser of MurmurHash3.
uint32_t scramble(uint32_t bits) {
  bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16U);
}

template <class Real>
void drop(int64_t count, const Real* __restrict x, Real* __restrict y, double rate, uint64_t key,
          const int64_t* columns) {
  const auto threshold = static_cast<uint32_t>(std::min(rate * 0x1p32, 0x1p32 - 1));
  const auto scale = static_cast<Real>(rate < 1 ? 1 / (1 - rate) : 0);
  const auto factor = [=](uint32_t column) {
    const uint32_t bits = scramble(scramble(static_cast<uint32_t>(key) + column) ^ static_cast<uint32_t>(key >> 32U));
    return bits < threshold ? Real{0} : scale;
  };
  if (columns == nullptr) {
    for (int64_t i = 0; i < count; ++i) y[i] = x[i] * factor(static_cast<uint32_t>(i));
  } else {
    for (int64_t i = 0; i < count; ++i) y[i] = x[i] * factor(static_cast<uint32_t>(columns[i]));
  }
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
constexpr float gelu_scale = 2 * 0.7978845608F;
constexpr float gelu_cubic = 0.044715F;

float gelu_gate(float x) { return sigmoid(gelu_scale * x * (1 + (gelu_cubic * x * x))); }

float inverse_rms(int64_t count, const float* x, float eps) {
  return 1 / std::sqrt((fold(count, [=](int64_t i) { return x[i] * x[i]; }) / static_cast<float>(count)) + eps);
}

}  // namespace

LOCKSTEP_VECTORISED void dropout(int64_t count, const float* x, float* y, double rate, uint64_t key,
                                 const int64_t* columns) {
  drop(count, x, y, rate, key, columns);
}

void dropout(int64_t count, const double* x, double* y, double rate, uint64_t key, const int64_t* columns) {
  drop(count, x, y, rate, key, columns);
}

LOCKSTEP_VECTORISED void tanh_gelu(int64_t count, const float* x, float* __restrict y) {
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] * gelu_gate(x[i]);
}

LOCKSTEP_VECTORISED void tanh_gelu_backward(int64_t count, const float* x, const float* y_gradient,
                                            float* __restrict x_gradient) {
  for (int64_t i = 0; i < count; ++i) {
    const float gate = gelu_gate(x[i]);
    const float slope = gelu_scale * (1 + (3 * gelu_cubic * x[i] * x[i]));
    x_gradient[i] = y_gradient[i] * gate * (1 + (x[i] * (1 - gate) * slope));
  }
}

LOCKSTEP_VECTORISED void swiglu(int64_t count, const float* gate, const float* up, float* __restrict y) {
  for (int64_t i = 0; i < count; ++i) y[i] = gate[i] * sigmoid(gate[i]) * up[i];
}

LOCKSTEP_VECTORISED void swiglu_backward(int64_t count, const float* gate, const float* up, const float* y_gradient,
                                         float* __restrict gate_gradient, float* __restrict up_gradient) {
  for (int64_t i = 0; i < count; ++i) {
    const float open = sigmoid(gate[i]);
    up_gradient[i] = y_gradient[i] * open * gate[i];
    gate_gradient[i] = y_gradient[i] * open * up[i] * (1 + (gate[i] * (1 - open)));
  }
}

LOCKSTEP_VECTORISED void rms_norm(int64_t count, const float* x, const float* weight, float eps, float* __restrict y) {
  const float scale = inverse_rms(count, x, eps);
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] * scale * weight[i];
}

LOCKSTEP_VECTORISED void rms_norm_backward(int64_t count, const float* x, const float* weight, float eps,
                                           const float* y_gradient, float* __restrict x_gradient,
                                           float* __restrict weight_gradient) {
  const float scale = inverse_rms(count, x, eps);
  const float along = fold(count, [=](int64_t i) { return y_gradient[i] * weight[i] * x[i]; }) * scale * scale /
                      static_cast<float>(count);
  for (int64_t i = 0; i < count; ++i) {
    x_gradient[i] = scale * ((y_gradient[i] * weight[i]) - (x[i] * along));
    weight_gradient[i] += y_gradient[i] * x[i] * scale;
  }
}

LOCKSTEP_VECTORISED void rotary(int64_t count, const float* x, const float* cos, const float* sin,
                                float* __restrict y) {
  const int64_t half = count / 2;
  for (int64_t i = 0; i < half; ++i) y[i] = (x[i] * cos[i]) - (x[i + half] * sin[i]);
  for (int64_t i = half; i < count; ++i) y[i] = (x[i] * cos[i]) + (x[i - half] * sin[i]);
}

LOCKSTEP_VECTORISED void rotary_backward(int64_t count, const float* y_gradient, const float* cos, const float* sin,
                                         float* __restrict x_gradient) {
  const int64_t half = count / 2;
  for (int64_t i = 0; i < half; ++i) x_gradient[i] = (y_gradient[i] * cos[i]) + (y_gradient[i + half] * sin[i + half]);
  for (int64_t i = half; i < count; ++i)
    x_gradient[i] = (y_gradient[i] * cos[i]) - (y_gradient[i - half] * sin[i - half]);
}

LOCKSTEP_VECTORISED float cross_entropy(int64_t count, float* scores, int64_t label) {
  const float highest =
      fold(count, [=](int64_t i) { return scores[i]; }, -INFINITY, [](float a, float b) { return b > a ? b : a; });
  const float of_label = scores[label] - highest;
  for (int64_t i = 0; i < count; ++i) scores[i] = exponential(scores[i] - highest);
  const float sum = fold(count, [=](int64_t i) { return scores[i]; });
  const float scale = 1 / sum;
  for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
  scores[label] -= 1;
  return std::log(sum) - of_label;
}

}  // namespace lockstep::detail::kernels
