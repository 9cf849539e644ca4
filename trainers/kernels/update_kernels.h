#pragma once

#include <cstddef>
#include <cstdint>

// The loops of an update on CPUs. They know nothing of tensors.
namespace lockstep::detail {

enum class Formula : uint8_t { adamw, adam, sgd, sgd_momentum, sgd_nesterov, adagrad, rmsprop, rmsprop_momentum };

/// The numbers of one parameter's update.
struct Coefficients {
  Formula formula = Formula::adamw;
  double gradient_scale = 1;  ///< Takes out the weights and the loss scale, and clips.
  double lr = 0;
  double weight_decay = 0;
  double beta1 = 0;  ///< Or the momentum.
  double beta2 = 0;
  double eps = 0;
  int64_t step = 0;  ///< This parameter's, counting this update.
};

template <class Real>
struct UpdateArrays {
  Real* weights = nullptr;
  const Real* gradients = nullptr;
  Real* first = nullptr;  ///< The optimizer's state, as far as the formula has any.
  Real* second = nullptr;
  size_t length = 0;
};

void update(const UpdateArrays<float>& arrays, const Coefficients& coefficients);
void update(const UpdateArrays<double>& arrays, const Coefficients& coefficients);

/// Moves `average` towards `weights`; a `decay` of 0 copies them.
void blend(float* average, const float* weights, size_t length, double decay);
void blend(double* average, const double* weights, size_t length, double decay);

double sum_of_squares(const float* values, size_t length);
double sum_of_squares(const double* values, size_t length);

}  // namespace lockstep::detail
