// The gradient of the loss by a chunk's scores is known as soon as they are, but for a factor. So forward multiplies it
// out at once and lets the chunk go, and nothing is computed twice. Only the last chunk is kept for backward, which
// can then write the weight's gradient where the optimizer wants it.

#include <ATen/autocast_mode.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/zeros.h>

#include <lockstep/trainers/dispatch/gemm_override.h>
#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/kernels/fused_kernels.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/operators/custom_gradient.h>
#include <lockstep/trainers/precision.h>

namespace lockstep::detail {
namespace {

// A GPU needs larger products to be busy.
int64_t rows_in_chunk(const at::Tensor& weight) {
  const int64_t most_scores = int64_t{weight.is_cpu() ? 16 : 128} << 20;
  return std::max<int64_t>(64, most_scores / weight.size(0));
}

at::ScalarType wide(const at::Tensor& tensor) { return at::promote_types(tensor.scalar_type(), at::kFloat); }

// Returns the summed loss, and turns the scores into its gradient.
at::Tensor take_loss(at::Tensor& scores, const at::Tensor& labels) {
  const at::ScalarType type = scores.scalar_type();
  if (!scores.is_cpu() || type == at::kDouble) {
    const at::Tensor classes = upload(labels, scores.device()).unsqueeze(1);
    const at::Tensor logarithms = scores.log_softmax(1, wide(scores));
    const at::Tensor of_labels = logarithms.gather(1, classes);
    scores = logarithms.exp_().scatter_(1, classes, of_labels.expm1()).to(type);
    return of_labels.sum().neg();
  }
  const at::Tensor rows = scores.to(at::kFloat);
  const at::Tensor losses = at::empty({rows.size(0)}, rows.options());
  for_ranges(rows.size(0), rows_for_a_range(rows.size(1)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      losses.data_ptr<float>()[row] = kernels::cross_entropy(
          rows.size(1), rows.data_ptr<float>() + (row * rows.size(1)), labels.const_data_ptr<int64_t>()[row]);
    }
  });
  scores = rows.to(type);
  return losses.sum();
}

// The inputs are the hidden rows, the weight and any bias. After them come the last chunk, and what the earlier ones
// have given to each input's gradient.
at::Tensor forward_in_chunks(const Tensors& in, Tensors& saved, const at::Tensor& labels, const ScoreSink& sink,
                             bool trains) {
  const at::Tensor& hidden = in[0];
  const at::Tensor& weight = in[1];
  const int64_t rows = hidden.size(0);
  const int64_t chunks = 1 + ((rows - 1) / rows_in_chunk(weight));
  Tensors earlier(in.size());
  for (size_t i = 0; i < in.size() && trains && chunks > 1; ++i) {
    if (in[i].requires_grad()) earlier[i] = at::zeros(in[i].sizes(), in[i].options().dtype(wide(in[i])));
  }
  at::Tensor total;
  at::Tensor scores;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const auto part = [&](const at::Tensor& all) {
      return all.slice(0, rows * chunk / chunks, rows * (chunk + 1) / chunks);
    };
    scores.reset();
    scores = at::empty({part(hidden).size(0), weight.size(0)}, hidden.options());
    if (in.size() > 2) scores.copy_(in[2]);
    multiply_into(scores, part(hidden), weight.t(), /*add=*/in.size() > 2);
    if (sink) sink(scores, part(labels));
    const at::Tensor loss = take_loss(scores, part(labels));
    total = total.defined() ? total + loss : loss;
    if (chunk + 1 == chunks) break;
    if (earlier[0].defined()) multiply_into(part(earlier[0]), scores, weight);
    if (earlier[1].defined()) multiply_into(earlier[1], scores.t(), part(hidden), /*add=*/true);
    if (in.size() > 2 && earlier[2].defined()) earlier[2].add_(scores.sum(0, false, wide(scores)));
  }
  saved.push_back(scores);
  saved.insert(saved.end(), earlier.begin(), earlier.end());
  return total;
}

Tensors backward_of_chunks(const at::Tensor& factor, const Tensors& saved, const std::vector<bool>& wanted) {
  const at::Tensor& weight = saved[1];
  const at::Tensor& last = saved[wanted.size()];
  const auto earlier = std::span(saved).subspan(wanted.size() + 1);
  const auto last_rows = [&](const at::Tensor& all) { return all.slice(0, all.size(0) - last.size(0)); };
  const auto blank_like = [](const at::Tensor& like) {
    return at::empty(like.sizes(), like.options().dtype(wide(like)));
  };
  Tensors gradients(wanted.size());
  if (wanted[0]) {
    gradients[0] = earlier[0].defined() ? earlier[0].clone() : blank_like(saved[0]);
    multiply_into(last_rows(gradients[0]), last, weight);
    gradients[0].mul_(factor);
  }
  if (wanted[1]) {
    const auto write = [last, factor, hidden = last_rows(saved[0]) * factor,
                        so_far = earlier[1]](const GradientSlot& slot) {
      multiply_into(slot.values, slot.rows_of(last.t()), hidden, slot.holds_sum);
      if (so_far.defined()) slot.values.addcmul_(slot.rows_of(so_far), factor);
    };
    if (!put_gradient(weight, write)) write({.values = gradients[1] = at::empty(weight.sizes(), weight.options())});
  }
  if (wanted.size() > 2 && wanted[2]) {
    gradients[2] = last.sum(0, false, wide(last));
    if (earlier[2].defined()) gradients[2].add_(earlier[2]);
    gradients[2].mul_(factor);
  }
  return gradients;
}

}  // namespace

at::Tensor linear_cross_entropy(const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& bias,
                                const at::Tensor& labels, const ScoreSink& sink) {
  const c10::DeviceType device = hidden.device().type();
  const bool casts = at::autocast::is_autocast_enabled(device) && weight.scalar_type() != at::kDouble;
  const at::ScalarType reduced = at::autocast::get_autocast_dtype(device);
  const Autocast off(hidden.device(), Precision::fp32);
  Tensors inputs{hidden, weight};
  if (bias.defined()) inputs.push_back(bias);
  for (at::Tensor& input : inputs) input = casts ? input.to(reduced) : input;

  const auto reference = [labels](const Tensors& in) {
    const at::Tensor scores = at::linear(in[0], in[1].to(in[0].scalar_type()), in.size() > 2 ? in[2] : at::Tensor());
    return at::cross_entropy_loss(scores.to(wide(scores)), upload(labels, scores.device()), {}, at::Reduction::Sum);
  };
  // In fp16 the gradient needs the loss's scale, which only backward knows.
  const bool trains = c10::GradMode::is_enabled();
  if (trains && inputs[0].scalar_type() == at::kHalf && !sink) return reference(inputs);
  const auto forward = [&](const Tensors& in, Tensors& saved) {
    return forward_in_chunks(in, saved, labels.contiguous(), sink, trains);
  };
  return run_with_gradient({forward, backward_of_chunks, reference}, inputs);
}

}  // namespace lockstep::detail
