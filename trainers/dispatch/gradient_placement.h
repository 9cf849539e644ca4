#pragma once

#include <functional>

#include <lockstep/runtime/tensor.h>

namespace lockstep::detail {

/// While it lives, the weight gradients of linear layers that this thread computes on the CPU are written straight to
/// where they are wanted. They are most of a model's gradient, and copying them would take a tenth of an update.
class GradientPlacement {
 public:
  struct Place {
    at::Tensor gradient;  ///< Undefined for no place.
    const void* weight = nullptr;
  };
  /// Given a weight's gradient accumulator: where its gradient may be written now.
  using Find = std::function<Place(const void* accumulator)>;

  /// `taken` is told of each place that is used, so that it is not offered again.
  GradientPlacement(Find find, std::function<void(const void* accumulator)> taken);
  ~GradientPlacement();
  GradientPlacement(const GradientPlacement&) = delete;
  GradientPlacement& operator=(const GradientPlacement&) = delete;

  /// Where the product of these two belongs, if it is such a gradient.
  static at::Tensor place_of_product(const at::Tensor& left, const at::Tensor& right);

 private:
  Find find_;
  std::function<void(const void*)> taken_;
};

}  // namespace lockstep::detail
