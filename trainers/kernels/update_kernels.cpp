#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <lockstep/runtime/vectorised.h>
#include <lockstep/trainers/kernels/update_kernels.h>

namespace lockstep::detail {
namespace {

// The moments of a dead unit decay into denormal numbers, which many CPUs handle a hundred times more slowly.
template <class Real>
Real flushed(Real value) {
  return std::abs(value) < std::numeric_limits<Real>::min() ? Real{0} : value;
}

// `step(weight, gradient, first, second)` sees the scaled gradient, with any coupled decay added.
template <int states, class Real, class Step>
void sweep(const UpdateArrays<Real>& arrays, const Coefficients& with, Step step) {
  Real* __restrict weights = arrays.weights;
  const Real* __restrict gradients = arrays.gradients;
  Real* __restrict first = arrays.first;
  Real* __restrict second = arrays.second;
  const auto scale = static_cast<Real>(with.gradient_scale);
  const auto coupled_decay = static_cast<Real>(with.formula == Formula::adamw ? 0 : with.weight_decay);
  const size_t length = arrays.length;
  for (size_t i = 0; i < length; ++i) {
    Real weight = weights[i];
    Real one = states >= 1 ? first[i] : 0;
    Real two = states >= 2 ? second[i] : 0;
    step(weight, (gradients[i] * scale) + (coupled_decay * weight), one, two);
    weights[i] = weight;
    if constexpr (states >= 1) first[i] = flushed(one);
    if constexpr (states >= 2) second[i] = flushed(two);
  }
}

template <class Real>
void adam(const UpdateArrays<Real>& arrays, const Coefficients& with) {
  const auto step = static_cast<double>(with.step);
  const auto kept = static_cast<Real>(with.formula == Formula::adamw ? 1 - (with.lr * with.weight_decay) : 1);
  const auto step_size = static_cast<Real>(with.lr / (1 - std::pow(with.beta1, step)));
  const auto unbias = static_cast<Real>(1 / std::sqrt(1 - std::pow(with.beta2, step)));
  const auto new1 = static_cast<Real>(1 - with.beta1);
  const auto beta2 = static_cast<Real>(with.beta2);
  const auto new2 = static_cast<Real>(1 - with.beta2);
  const auto eps = static_cast<Real>(with.eps);
  sweep<2>(arrays, with, [=](Real& weight, Real gradient, Real& mean, Real& square) {
    mean += new1 * (gradient - mean);
    square = (beta2 * square) + (new2 * gradient * gradient);
    weight = (weight * kept) - (step_size * mean / ((std::sqrt(square) * unbias) + eps));
  });
}

template <class Real>
void update_as(const UpdateArrays<Real>& arrays, const Coefficients& with) {
  const auto lr = static_cast<Real>(with.lr);
  const auto momentum = static_cast<Real>(with.beta1);
  const auto eps = static_cast<Real>(with.eps);
  // Adagrad is RMSprop that never forgets.
  const auto old_share = static_cast<Real>(with.formula == Formula::adagrad ? 1 : with.beta2);
  const auto new_share = static_cast<Real>(with.formula == Formula::adagrad ? 1 : 1 - with.beta2);
  const auto normalised = [=](Real gradient, Real& square) {
    square = (old_share * square) + (new_share * gradient * gradient);
    return gradient / (std::sqrt(square) + eps);
  };
  switch (with.formula) {
    case Formula::adamw:
    case Formula::adam:
      return adam(arrays, with);
    case Formula::sgd:
      return sweep<0>(arrays, with, [=](Real& weight, Real gradient, Real&, Real&) { weight -= lr * gradient; });
    case Formula::sgd_momentum:
      return sweep<1>(arrays, with, [=](Real& weight, Real gradient, Real& velocity, Real&) {
        velocity = (momentum * velocity) + gradient;
        weight -= lr * velocity;
      });
    case Formula::sgd_nesterov:
      return sweep<1>(arrays, with, [=](Real& weight, Real gradient, Real& velocity, Real&) {
        velocity = (momentum * velocity) + gradient;
        weight -= lr * (gradient + (momentum * velocity));
      });
    case Formula::adagrad:
    case Formula::rmsprop:
      return sweep<1>(arrays, with, [=](Real& weight, Real gradient, Real& square, Real&) {
        weight -= lr * normalised(gradient, square);
      });
    case Formula::rmsprop_momentum:
      return sweep<2>(arrays, with, [=](Real& weight, Real gradient, Real& square, Real& velocity) {
        velocity = (momentum * velocity) + normalised(gradient, square);
        weight -= lr * velocity;
      });
  }
}

template <class Real>
void blend_as(Real* __restrict average, const Real* __restrict weights, size_t length, double decay) {
  if (decay == 0) {
    std::copy_n(weights, length, average);
    return;
  }
  const auto share = static_cast<Real>(1 - decay);
  for (size_t i = 0; i < length; ++i) average[i] += share * (weights[i] - average[i]);
}

// Fixed lanes give one order of additions with every instruction set. They are emptied into a double often enough
// that fp32 loses nothing that matters.
template <class Real>
double sum_of_squares_as(const Real* values, size_t length) {
  constexpr size_t lanes = 32;
  constexpr size_t block = lanes * 64;
  double total = 0;
  size_t done = 0;
  while (length - done >= lanes) {
    std::array<Real, lanes> sums{};
    for (const size_t end = done + std::min(block, (length - done) / lanes * lanes); done < end; done += lanes) {
      for (size_t lane = 0; lane < lanes; ++lane) sums[lane] += values[done + lane] * values[done + lane];
    }
    for (const Real sum : sums) total += sum;
  }
  for (; done < length; ++done) total += static_cast<double>(values[done]) * values[done];
  return total;
}

// Clang can clone neither templates nor functions that were declared without the attribute.
LOCKSTEP_VECTORISED void update_fp32(const UpdateArrays<float>& arrays, const Coefficients& with) {
  update_as(arrays, with);
}
LOCKSTEP_VECTORISED void update_fp64(const UpdateArrays<double>& arrays, const Coefficients& with) {
  update_as(arrays, with);
}
LOCKSTEP_VECTORISED double squares_fp32(const float* values, size_t length) {
  return sum_of_squares_as(values, length);
}
LOCKSTEP_VECTORISED double squares_fp64(const double* values, size_t length) {
  return sum_of_squares_as(values, length);
}

}  // namespace

void update(const UpdateArrays<float>& arrays, const Coefficients& coefficients) { update_fp32(arrays, coefficients); }
void update(const UpdateArrays<double>& arrays, const Coefficients& coefficients) { update_fp64(arrays, coefficients); }

void blend(float* average, const float* weights, size_t length, double decay) {
  blend_as(average, weights, length, decay);
}
void blend(double* average, const double* weights, size_t length, double decay) {
  blend_as(average, weights, length, decay);
}

double sum_of_squares(const float* values, size_t length) { return squares_fp32(values, length); }
double sum_of_squares(const double* values, size_t length) { return squares_fp64(values, length); }

}  // namespace lockstep::detail
