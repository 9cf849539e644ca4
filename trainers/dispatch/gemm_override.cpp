#include <ATen/Parallel.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <torch/library.h>

#include <lockstep/trainers/dispatch/gemm_override.h>
#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/kernels/onednn.h>
#include <lockstep/trainers/kernels/small_gemm.h>

namespace lockstep::detail {
namespace {

bool is_turned(const at::Tensor& matrix) { return matrix.stride(0) == 1 && matrix.stride(1) == matrix.size(0); }

// The kernels use one thread.
bool may_be_small(c10::DispatchKeySet keys, const at::Tensor& left, const at::Tensor& right) {
  return is_plain_cpu(keys) && left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0) &&
         left.scalar_type() == at::kFloat && right.scalar_type() == at::kFloat && at::get_num_threads() == 1;
}

const float* data(const at::Tensor& tensor) { return tensor.const_data_ptr<float>(); }

// Undefined if it is no such product.
at::Tensor as_forward(const at::Tensor& x, const at::Tensor& turned_weight, const float* bias) {
  const LayerSizes sizes{.rows = x.size(0), .inputs = x.size(1), .outputs = turned_weight.size(1)};
  if (!small_gemm_suits(sizes) || !x.is_contiguous() || !is_turned(turned_weight)) return {};
  at::Tensor y = at::empty({sizes.rows, sizes.outputs}, x.options());
  small_gemm_forward(sizes, data(x), data(turned_weight), bias, y.data_ptr<float>());
  return y;
}

at::Tensor as_gradient(const at::Tensor& left, const at::Tensor& right, const at::Tensor& place) {
  constexpr int64_t fewest_weights_beyond_cache = int64_t{1}
                                                  << 20;  // Below that, the library makes x's gradient as fast.
  const LayerSizes for_weight{.rows = right.size(0), .inputs = right.size(1), .outputs = left.size(0)};
  const LayerSizes for_input{.rows = left.size(0), .inputs = right.size(1), .outputs = right.size(0)};
  const bool of_weight = small_gemm_suits(for_weight) && is_turned(left);
  const bool of_input =
      small_gemm_suits(for_input) && left.is_contiguous() && right.numel() >= fewest_weights_beyond_cache;
  if (!right.is_contiguous() || (!of_weight && !of_input)) return {};
  at::Tensor result = place.defined() ? place : at::empty({left.size(0), right.size(1)}, left.options());
  if (of_weight) {
    small_gemm_weight_gradient(for_weight, data(left), data(right), result.data_ptr<float>());
  } else {
    small_gemm_input_gradient(for_input, data(left), data(right), result.data_ptr<float>());
  }
  return result;
}

std::optional<MatrixView> view_of(const at::Tensor& matrix) {
  if (!matrix.is_cpu() || matrix.layout() != at::kStrided || matrix.dim() != 2 || matrix.scalar_type() != at::kFloat)
    return std::nullopt;
  for (const bool transposed : {false, true}) {
    const int64_t inner = transposed ? 0 : 1;
    if (matrix.stride(inner) == 1 && matrix.stride(1 - inner) >= matrix.size(inner))
      return MatrixView{.values = data(matrix), .stride = matrix.stride(1 - inner), .transposed = transposed};
  }
  return std::nullopt;
}

// For a vector or a tiny matrix, MKL has special code and oneDNN has none.
bool suits_onednn(const at::Tensor& left, const at::Tensor& right) {
  const std::optional<MatrixView> view = view_of(right);
  return view && prefers_onednn(*view, right.size(1)) && view_of(left) && left.size(1) == right.size(0) &&
         std::min({left.size(0), left.size(1), right.size(1)}) >= 8 && left.numel() * right.size(1) >= 1 << 18;
}

at::Tensor by_onednn(at::Tensor result, const at::Tensor& left, const at::Tensor& right, bool add) {
  onednn_gemm(left.size(0), right.size(1), left.size(1), *view_of(left), *view_of(right), add ? 1 : 0,
              result.data_ptr<float>());
  return result;
}

at::Tensor empty_product(const at::Tensor& left, const at::Tensor& right) {
  return at::empty({left.size(0), right.size(1)}, left.options());
}

at::Tensor mm(c10::DispatchKeySet keys, const at::Tensor& left, const at::Tensor& right) {
  at::Tensor place = is_plain_cpu(keys) ? GradientPlacement::place_of_product(left, right) : at::Tensor();
  if (may_be_small(keys, left, right)) {
    at::Tensor result = is_turned(right) ? as_forward(left, right, nullptr) : as_gradient(left, right, place);
    if (result.defined()) return result;
  }
  if (is_plain_cpu(keys) && suits_onednn(left, right))
    return by_onednn(place.defined() ? place : empty_product(left, right), left, right, /*add=*/false);
  return place.defined() ? at::_ops::mm_out::redispatch(below_backend_select(keys), left, right, place)
                         : at::_ops::mm::redispatch(below_backend_select(keys), left, right);
}

at::Tensor addmm(c10::DispatchKeySet keys, const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                 const at::Scalar& beta, const at::Scalar& alpha) {
  const bool is_layer = is_plain_cpu(keys) && beta.equal(1) && alpha.equal(1) && bias.scalar_type() == at::kFloat &&
                        bias.dim() == 1 && right.dim() == 2 && bias.size(0) == right.size(1) && bias.is_contiguous();
  if (is_layer && may_be_small(keys, left, right)) {
    if (at::Tensor result = as_forward(left, right, data(bias)); result.defined()) return result;
  }
  if (is_layer && suits_onednn(left, right))
    return by_onednn(empty_product(left, right).copy_(bias), left, right, /*add=*/true);
  return at::_ops::addmm::redispatch(below_backend_select(keys), bias, left, right, beta, alpha);
}

// Each block is one stretch of `right`'s memory.
void multiply_by_blocks(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right, bool add) {
  const int64_t most_values = int64_t{right.is_cpu() ? 4 : 64} << 20;
  const int64_t axis = is_turned(right) ? 1 : 0;
  const int64_t step = std::max<int64_t>(1, most_values / std::max<int64_t>(1, right.size(1 - axis)));
  for (int64_t begin = 0; begin == 0 || begin < right.size(axis); begin += step) {
    const at::Tensor block = right.slice(axis, begin, begin + step).to(left.scalar_type());
    if (axis == 0) {
      multiply_into(result, left.slice(1, begin, begin + step), block, add || begin > 0);
      continue;
    }
    const at::Tensor columns = result.slice(1, begin, begin + step);
    const at::Tensor dense = columns.contiguous();
    multiply_into(dense, left, block, add);
    if (!dense.is_same(columns)) columns.copy_(dense);
  }
}

}  // namespace

void multiply_into(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right, bool add) {
  if (right.scalar_type() != left.scalar_type()) {
    multiply_by_blocks(result, left, right, add);
  } else if (suits_onednn(left, right) && view_of(result) && result.is_contiguous()) {
    by_onednn(result, left, right, add);
  } else if (result.scalar_type() != left.scalar_type()) {
    add ? result.add_(at::mm(left, right)) : result.copy_(at::mm(left, right));
  } else {
    result.addmm_(left, right, /*beta=*/add ? 1 : 0);
  }
}

OperatorOverride override_gemm() {
  return override_operators("gemm", c10::DispatchKey::BackendSelect, [](torch::Library& kernels) {
    kernels.impl("mm", TORCH_FN(mm));
    kernels.impl("addmm", TORCH_FN(addmm));
  });
}

}  // namespace lockstep::detail
