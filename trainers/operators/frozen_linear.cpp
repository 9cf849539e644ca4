#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>

#include <lockstep/trainers/dispatch/gemm_override.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/operators/custom_gradient.h>
#include <lockstep/trainers/precision.h>

namespace lockstep::detail {
namespace {

at::Tensor times_frozen(const at::Tensor& rows, const at::Tensor& matrix) {
  const auto forward = [&](const Tensors& in, Tensors& /*saved*/) {
    const Autocast off(rows.device(), Precision::fp32);
    at::Tensor product = at::empty({rows.size(0), matrix.size(1)}, rows.options());
    multiply_into(product, in[0], matrix);
    return product;
  };
  const auto backward = [matrix](const at::Tensor& gradient, const auto& /*saved*/, const auto& /*wanted*/) {
    return Tensors{times_frozen(gradient, matrix.t())};
  };
  return run_with_gradient({forward, backward}, {rows});
}

}  // namespace

at::Tensor frozen_linear(const at::Tensor& x, const at::Tensor& matrix, const at::Tensor& bias) {
  const c10::DeviceType device = x.device().type();
  const at::ScalarType type =
      at::autocast::is_autocast_enabled(device) ? at::autocast::get_autocast_dtype(device) : x.scalar_type();
  const at::Tensor rows = x.to(type).reshape({c10::multiply_integers(x.sizes().slice(0, x.dim() - 1)), x.size(-1)});
  const at::Tensor product = times_frozen(rows, matrix);
  at::DimVector sizes(x.sizes());
  sizes.back() = matrix.size(1);
  return (bias.defined() ? product + bias.to(type) : product).view(sizes);
}

}  // namespace lockstep::detail
