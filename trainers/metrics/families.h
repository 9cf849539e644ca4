#pragma once

#include <lockstep/trainers/metrics.h>

namespace lockstep::detail {

std::vector<Metric> classification_metrics();
std::vector<Metric> regression_metrics();
/// Named without their `@k`.
std::vector<Metric> ranking_metrics(int64_t k);

inline std::vector<double> to_vector(const at::Tensor& tensor) {
  const at::Tensor plain = tensor.cpu().to(at::kDouble).contiguous();
  return {plain.const_data_ptr<double>(), plain.const_data_ptr<double>() + plain.numel()};
}

/// 0 where nothing was counted, as in scikit-learn.
inline double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// From 1, with tied values at the mean of their places.
std::vector<double> average_ranks(const std::vector<double>& values);

}  // namespace lockstep::detail
