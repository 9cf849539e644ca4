#pragma once

#include <span>
#include <vector>

#include <lockstep/io/hollow_tensor.h>

// Internal: how a model that can be sharded reads its weights. With ordinary tensors all of this does nothing.
namespace lockstep::detail {

/// Gives the hollow ones among `tensors` their values for one operator. No other use may begin while it lives.
class WeightUse {
 public:
  explicit WeightUse(std::span<const at::Tensor> tensors);
  ~WeightUse();
  WeightUse(const WeightUse&) = delete;
  WeightUse& operator=(const WeightUse&) = delete;

  /// The operator made `result`, and its backward pass needs the weights too.
  at::Tensor again_in_backward(at::Tensor result) const;

 private:
  std::vector<c10::intrusive_ptr<HollowStorage>> sharded_;
  std::vector<HollowStorage*> unread_;
  uint64_t first_node_ = 0;
};

/// For an operand that autocast would cast. A sharded matrix is then gathered in that type, and autograd keeps no copy.
at::Tensor in_compute_type(const at::Tensor& weight);

/// The tensor itself, or of a hollow one a copy that has memory and passes its gradient on.
at::Tensor solid(const at::Tensor& tensor);

}  // namespace lockstep::detail
