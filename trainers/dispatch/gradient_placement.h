#pragma once

#include <functional>

#include <lockstep/runtime/tensor.h>

namespace lockstep::detail {

struct GradientSlot {
  at::Tensor values;
  /// If so the caller must add to it; otherwise it must write all of it.
  bool holds_sum = false;
  /// `values` may be only some of the gradient's rows.
  int64_t first_row = 0;

  at::Tensor rows_of(const at::Tensor& whole) const { return whole.narrow(0, first_row, values.size(0)); }
};

using WriteGradient = std::function<void(const GradientSlot&)>;

/// During an Optimizer's backward pass on this thread: has `write` put a share of the gradient of `weight` where that
/// is collected, now or later, so `write` must read no weight. The caller then gives autograd none. False if it must
/// take the usual way.
bool put_gradient(const at::Tensor& weight, WriteGradient write);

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

  /// The same for an operator that fills the place itself, and may add to it.
  using Take = std::function<bool(const void* accumulator, WriteGradient)>;

  /// `taken` is told of each place that is used, so that it is not offered again.
  GradientPlacement(Find find, std::function<void(const void* accumulator)> taken, Take take);
  ~GradientPlacement();
  GradientPlacement(const GradientPlacement&) = delete;
  GradientPlacement& operator=(const GradientPlacement&) = delete;

  /// Where the product of these two belongs, if it is such a gradient.
  static at::Tensor place_of_product(const at::Tensor& left, const at::Tensor& right);

 private:
  friend bool put_gradient(const at::Tensor& weight, WriteGradient write);

  Find find_;
  std::function<void(const void*)> taken_;
  Take take_;
};

}  // namespace lockstep::detail
