#pragma once

#include <memory>
#include <unordered_map>

#include <lockstep/trainers/dispatch/operator_override.h>
#include <lockstep/trainers/gradients/gradient_buckets.h>
#include <lockstep/trainers/parameters/flat_weights.h>

namespace lockstep::detail {

/// Under autocast each weight is cast on its own, and its gradient is cast back and then copied. This casts the whole
/// flat buffer once for a forward pass and hands out views, whose gradients go to the buckets as they are.
/// The model must not write to its weights in forward.
class WeightCasts {
 public:
  WeightCasts(const FlatWeights& weights, const GradientBuckets& gradients);

  /// Serves the casts of one forward pass on this thread.
  class Pass {
   public:
    explicit Pass(const WeightCasts& casts);
    ~Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    /// Undefined if that is none of the weights.
    at::Tensor cast(const at::Tensor& weight, at::ScalarType type);

   private:
    const WeightCasts& casts_;
    Pass* outer_;
    at::Tensor all_;
  };

 private:
  const FlatWeights& weights_;
  GradientSink::Intake intake_;
  std::unordered_map<const c10::TensorImpl*, size_t> parameter_of_leaf_;
  OperatorOverride override_;
};

}  // namespace lockstep::detail
