#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_dense_backward.h>

#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/operators/custom_gradient.h>

namespace lockstep::detail {

at::Tensor embedding_by_rows(const at::Tensor& weight, const at::Tensor& indices, int64_t padding_index) {
  // On a GPU, adding by rows would take atomic sums, whose order changes from run to run.
  if (!weight.is_cpu() || !weight.requires_grad() || !weight.is_leaf())
    return at::embedding(weight, indices, padding_index);
  const auto forward = [&](const Tensors& in, Tensors& saved) {
    saved = {indices};
    return at::embedding(in[0], indices).variable_data();  // Autograd forbids writes to a view that is made in here.
  };
  const auto backward = [weight, padding_index](const at::Tensor& gradient, const Tensors& saved,
                                                const auto& /*wanted*/) {
    const at::Tensor rows = saved[0].reshape(-1);
    const at::Tensor shares = gradient.reshape({rows.size(0), weight.size(1)});
    const auto add_rows = [rows, shares, padding_index, all_rows = weight.size(0)](const GradientSlot& slot) {
      if (!slot.holds_sum) slot.values.zero_();
      if (padding_index < 0 && slot.values.size(0) == all_rows) {
        slot.values.index_add_(0, rows, shares);
        return;
      }
      const at::Tensor places = rows - slot.first_row;
      const at::Tensor taken = places.ge(0)
                                   .logical_and_(places.lt(slot.values.size(0)))
                                   .logical_and_(rows.ne(padding_index))
                                   .nonzero()
                                   .view(-1);
      slot.values.index_add_(0, places.index_select(0, taken), shares.index_select(0, taken));
    };
    if (put_gradient(weight, add_rows)) return Tensors{at::Tensor()};
    return Tensors{at::embedding_dense_backward(gradient, saved[0], weight.size(0), padding_index, false)};
  };
  return run_with_gradient({forward, backward}, {weight});
}

}  // namespace lockstep::detail
