#include <numeric>

#include <ATen/ops/empty.h>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/seeds.h>
#include <lockstep/trainers/kernels/fused_kernels.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/operators/custom_gradient.h>

namespace lockstep::detail {
namespace {

template <class Real>
at::Tensor drop_lines(const at::Tensor& x, double rate, const DropoutKeys& keys) {
  const int64_t width = x.numel() / std::ssize(keys.lines);
  at::Tensor y = at::empty(x.sizes(), x.options());
  const Real* from = x.const_data_ptr<Real>();
  Real* to = y.data_ptr<Real>();
  for_ranges(std::ssize(keys.lines), rows_for_a_range(width), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      kernels::dropout(width, from + (line * width), to + (line * width), rate,
                       Random(keys.lines[static_cast<size_t>(line)]).next(),
                       keys.columns.empty() ? nullptr : keys.columns.data());
    }
  });
  return y;
}

// It is its own backward pass, so nothing is saved but the keys.
at::Tensor drop(const at::Tensor& x, double rate, const std::shared_ptr<const DropoutKeys>& keys) {
  const auto forward = [&](const Tensors& in, Tensors& /*saved*/) {
    if (in[0].scalar_type() == at::kDouble) return drop_lines<double>(in[0].contiguous(), rate, *keys);
    return drop_lines<float>(in[0].contiguous().to(at::kFloat), rate, *keys).to(in[0].scalar_type());
  };
  const auto backward = [rate, keys](const at::Tensor& gradient, const Tensors& /*saved*/, const auto& /*wanted*/) {
    return Tensors{drop(gradient, rate, keys)};
  };
  return run_with_gradient({forward, backward}, {x});
}

}  // namespace

// A sum, so that the axes may be taken in any order.
uint64_t DropoutKeys::moved(uint64_t key, int64_t axis, int64_t index) {
  return key + (static_cast<uint64_t>(index) * (Random(static_cast<uint64_t>(axis)).next() | 1U));
}

void DropoutKeys::spread(int64_t axis, std::span<const int64_t> indices) {
  const uint64_t step = moved(0, axis, 1);
  std::vector<uint64_t> more;
  more.reserve(lines.size() * indices.size());
  for (const uint64_t key : lines) {
    for (const int64_t index : indices) more.push_back(key + (static_cast<uint64_t>(index) * step));
  }
  lines = std::move(more);
}

void DropoutKeys::spread(int64_t axis, int64_t size) {
  std::vector<int64_t> indices(static_cast<size_t>(size));
  std::iota(indices.begin(), indices.end(), 0);
  spread(axis, indices);
}

at::Tensor dropout(const at::Tensor& x, double rate, DropoutKeys keys) {
  if (std::isnan(rate) || rate < 0 || rate > 1) throw Error("dropout's rate must be from 0 to 1, but is ", rate);
  if (x.numel() == 0) return x;
  return drop(x, rate, std::make_shared<const DropoutKeys>(std::move(keys)));
}

}  // namespace lockstep::detail
