#include <cmath>

#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <lockstep/models/exported/rows/attention.h>

namespace lockstep::exported {

at::Tensor drop_whole(const at::Tensor& x, double rate, const SampleKeys& keys) {
  const int64_t samples = std::ssize(keys);
  at::DimVector sizes(x.sizes());
  detail::DropoutKeys lines{.lines = keys};
  if (sizes.empty() || sizes.front() % samples != 0) {
    lines.lines.resize(1);
    sizes.insert(sizes.begin(), 1);
  } else if (sizes.front() != samples) {
    sizes.front() /= samples;
    sizes.insert(sizes.begin(), samples);
  }
  for (int64_t axis = 1; axis + 1 < std::ssize(sizes); ++axis) lines.spread(axis, sizes[axis]);
  return detail::dropout(x, rate, std::move(lines));
}

Attention::Attention(const Values& arguments)
    : query(arguments[0].toTensor()),
      key(arguments[1].toTensor()),
      value(arguments[2].toTensor()),
      mask(arguments[3].isTensor() ? arguments[3].toTensor() : at::Tensor()),
      rate(arguments[4].toDouble()),
      is_causal(arguments[5].toBool()),
      scale(arguments[6].toOptional<double>()),
      grouped(arguments[7].toBool()) {}

at::Tensor Attention::run() const {
  return at::scaled_dot_product_attention(query, key, value, mask.defined() ? std::optional(mask) : std::nullopt, rate,
                                          is_causal, scale, grouped);
}

at::Tensor Attention::run(const std::function<at::Tensor(const at::Tensor&)>& drop) const {
  if (rate == 0) return run();
  const auto for_each_head = [&](const at::Tensor& shared) {
    return grouped ? shared.repeat_interleave(query.size(-3) / shared.size(-3), -3) : shared;
  };
  at::Tensor scores =
      (query * scale.value_or(1 / std::sqrt(query.size(-1)))).matmul(for_each_head(key).transpose(-1, -2));
  scores = scores.to(at::promote_types(scores.scalar_type(), at::kFloat));
  if (is_causal)
    scores = scores.masked_fill(at::ones({scores.size(-2), scores.size(-1)}, at::kBool).triu_(1), -INFINITY);
  if (mask.defined())
    scores = mask.is_floating_point() ? scores + mask : scores.masked_fill(mask.logical_not(), -INFINITY);
  // A query that sees no key gets zeros.
  const at::Tensor weights = mask.defined() ? at::_safe_softmax(scores, -1) : scores.softmax(-1);
  return drop(weights).to(value.scalar_type()).matmul(for_each_head(value));
}

double hiding_level(at::ScalarType type) { return type == at::kHalf ? -6e4 : -1e30; }

}  // namespace lockstep::exported
