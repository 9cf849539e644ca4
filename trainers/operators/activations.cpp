#include <algorithm>

#include <ATen/ExpandUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>

#include <lockstep/trainers/kernels/fused_kernels.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/operators/custom_gradient.h>

namespace lockstep::detail {
namespace {

bool have_kernels(const Tensors& inputs) {
  return std::ranges::all_of(inputs, [](const at::Tensor& input) {
    return input.is_cpu() && input.scalar_type() == at::kFloat && input.dim() > 0 && input.numel() > 0;
  });
}

float* floats(const at::Tensor& tensor, int64_t offset) { return tensor.data_ptr<float>() + offset; }
at::Tensor blank(const at::Tensor& like) { return at::empty(like.sizes(), like.options()); }

void for_values(const at::Tensor& tensor, const std::function<void(int64_t offset, int64_t count)>& work) {
  for_ranges(tensor.numel(), rows_for_a_range(0), [&](int64_t begin, int64_t end) { work(begin, end - begin); });
}

// `cos` and `sin` are broadcast over x.
at::Tensor turn(decltype(kernels::rotary)* kernel, const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const auto lines = [&](const at::Tensor& each) {
    return (each.stride(-1) == 1 ? each : each.contiguous()).expand(x.sizes());
  };
  const std::array all{lines(x), lines(cos), lines(sin)};
  const std::array starts{floats(all[0], 0), floats(all[1], 0), floats(all[2], 0)};
  const std::array strides{all[0].strides(), all[1].strides(), all[2].strides()};
  const at::IntArrayRef sizes = x.sizes();
  at::Tensor y = blank(x);
  float* result = floats(y, 0);
  for_ranges(x.numel() / sizes.back(), rows_for_a_range(sizes.back()), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      std::array at = starts;
      int64_t rest = line;
      for (size_t axis = sizes.size() - 1; axis-- > 0; rest /= sizes[axis]) {
        for (size_t i = 0; i < at.size(); ++i) at[i] += rest % sizes[axis] * strides[i][axis];
      }
      kernel(sizes.back(), at[0], at[1], at[2], result + (line * sizes.back()));
    }
  });
  return y;
}

}  // namespace

at::Tensor tanh_gelu(const at::Tensor& x) {
  const auto reference = [](const Tensors& in) { return at::gelu(in[0], "tanh"); };
  if (!have_kernels({x})) return reference({x});
  const auto forward = [](const Tensors& in, Tensors& /*saved*/) {
    at::Tensor y = blank(in[0]);
    for_values(y, [&](int64_t at, int64_t count) { kernels::tanh_gelu(count, floats(in[0], at), floats(y, at)); });
    return y;
  };
  const auto backward = [](const at::Tensor& gradient, const Tensors& in, const auto& /*wanted*/) {
    const at::Tensor given = gradient.contiguous();
    const at::Tensor result = blank(given);
    for_values(given, [&](int64_t at, int64_t count) {
      kernels::tanh_gelu_backward(count, floats(in[0], at), floats(given, at), floats(result, at));
    });
    return Tensors{result};
  };
  return run_with_gradient({forward, backward, reference}, {x.contiguous()});
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) {
  const auto reference = [](const Tensors& in) { return at::silu(in[0]) * in[1]; };
  if (!have_kernels({gate, up}) || gate.sizes() != up.sizes()) return reference({gate, up});
  const auto forward = [](const Tensors& in, Tensors& /*saved*/) {
    at::Tensor y = blank(in[0]);
    for_values(y, [&](int64_t at, int64_t count) {
      kernels::swiglu(count, floats(in[0], at), floats(in[1], at), floats(y, at));
    });
    return y;
  };
  const auto backward = [](const at::Tensor& gradient, const Tensors& in, const auto& /*wanted*/) {
    const at::Tensor given = gradient.contiguous();
    Tensors result{blank(given), blank(given)};
    for_values(given, [&](int64_t at, int64_t count) {
      kernels::swiglu_backward(count, floats(in[0], at), floats(in[1], at), floats(given, at), floats(result[0], at),
                               floats(result[1], at));
    });
    return result;
  };
  return run_with_gradient({forward, backward, reference}, {gate.contiguous(), up.contiguous()});
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  const auto reference = [eps](const Tensors& in) {
    return in[1] * (in[0] * (in[0].pow(2).mean(-1, true) + eps).rsqrt());
  };
  if (!have_kernels({x, weight}) || weight.dim() != 1 || weight.size(0) != x.size(-1)) return reference({x, weight});
  const int64_t width = x.size(-1);
  const int64_t rows = x.numel() / width;
  const int64_t step = rows_for_a_range(width);
  const auto forward = [=](const Tensors& in, Tensors& /*saved*/) {
    at::Tensor y = blank(in[0]);
    for_ranges(rows, step, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * width; at < end * width; at += width)
        kernels::rms_norm(width, floats(in[0], at), floats(in[1], 0), static_cast<float>(eps), floats(y, at));
    });
    return y;
  };
  const auto backward = [=](const at::Tensor& gradient, const Tensors& in, const auto& /*wanted*/) {
    const at::Tensor given = gradient.contiguous();
    const at::Tensor of_x = blank(given);
    const at::Tensor of_weight = at::zeros({(rows + step - 1) / step, width}, given.options());
    for_ranges(rows, step, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * width; at < end * width; at += width) {
        kernels::rms_norm_backward(width, floats(in[0], at), floats(in[1], 0), static_cast<float>(eps),
                                   floats(given, at), floats(of_x, at), floats(of_weight, begin / step * width));
      }
    });
    return Tensors{of_x, of_weight.sum(0)};
  };
  return run_with_gradient({forward, backward, reference}, {x.contiguous(), weight.contiguous()});
}

at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const auto fits = [&](const at::Tensor& table) {
    return !table.requires_grad() && at::is_expandable_to(table.sizes(), x.sizes()) && table.size(-1) == x.size(-1);
  };
  const int64_t half = x.size(-1) / 2;
  if (!have_kernels({x, cos, sin}) || !fits(cos) || !fits(sin))
    return (x * cos) + (at::cat({x.slice(-1, half).neg(), x.slice(-1, 0, half)}, -1) * sin);
  const auto forward = [&](const Tensors& in, Tensors& saved) {
    saved = {cos, sin};
    return turn(kernels::rotary, in[0], cos, sin);
  };
  const auto backward = [half](const at::Tensor& gradient, const Tensors& tables, const auto& /*wanted*/) {
    if (!c10::GradMode::is_enabled()) return Tensors{turn(kernels::rotary_backward, gradient, tables[0], tables[1])};
    const at::Tensor turned = gradient * tables[1];
    return Tensors{(gradient * tables[0]) + at::cat({turned.slice(-1, half), turned.slice(-1, 0, half).neg()}, -1)};
  };
  return run_with_gradient({forward, backward}, {x});
}

}  // namespace lockstep::detail
