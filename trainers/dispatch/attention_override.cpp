// ATen's flash kernel for CPUs skips keys only in blocks of 512, so a causal mask saves it little. Its results have the
// same meaning as ours, and either backward pass may follow either forward pass.

#include <algorithm>
#include <cmath>

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <lockstep/trainers/dispatch/attention_override.h>
#include <lockstep/trainers/kernels/attention.h>
#include <lockstep/trainers/kernels/onednn.h>
#include <lockstep/trainers/kernels/parallel.h>

namespace lockstep::detail {
namespace {

// All tensors are [samples, heads, positions, width].
struct AttentionCall {
  at::Tensor query, key, value;
  bool causal;
  std::optional<double> scale;

  bool suits_kernel(c10::DispatchKeySet keys, double dropout, const std::optional<at::Tensor>& mask) const {
    constexpr int64_t most_keys = 4096;  // Beyond that, a block's scores leave the cache.
    const auto is_fp32_rows = [](const at::Tensor& each) {
      return each.scalar_type() == at::kFloat && each.dim() == 4 && each.numel() > 0 && each.stride(3) == 1;
    };
    return is_plain_cpu(keys) && dropout == 0 && !(mask && mask->defined()) &&
           (causal ? has_onednn() : prefers_onednn({}, 0)) && is_fp32_rows(query) && is_fp32_rows(key) &&
           is_fp32_rows(value) && key.sizes() == value.sizes() && query.size(0) == key.size(0) &&
           query.size(1) % key.size(1) == 0 && query.size(3) == key.size(3) && query.size(2) >= 24 &&
           key.size(2) <= most_keys;
  }

  // Calls `work(head, rows)`, where `rows(tensor)` gives that head's part. Heads that share keys run on one thread.
  template <class Work>
  void for_heads(const at::Tensor& result, const at::Tensor& log_sum, Work work) const {
    const int64_t group = query.size(1) / key.size(1);
    const auto factor = static_cast<float>(scale.value_or(1 / std::sqrt(query.size(3))));
    for_each_in_parallel(static_cast<size_t>(key.size(0) * key.size(1)), [&](size_t index) {
      const auto [sample, key_head] = std::div(static_cast<int64_t>(index), key.size(1));
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        const auto rows = [&, sample = sample](const at::Tensor& each) {
          const int64_t own = each.size(1) == query.size(1) ? head : head / group;
          // data_ptr() would copy a tensor that is shared until written to, and not safely from threads.
          auto* values = const_cast<float*>(each.const_data_ptr<float>());
          return kernels::HeadRows{values + (sample * each.stride(0)) + (own * each.stride(1)), each.stride(2)};
        };
        work(kernels::AttentionHead{query.size(2), key.size(2), query.size(3), factor, causal, rows(query), rows(key),
                                    rows(value), rows(result), rows(log_sum)},
             rows);
      }
    });
  }
};

// The heads lie side by side, as the next linear layer wants them.
at::Tensor empty_heads(const at::Tensor& like) {
  return at::empty({like.size(0), like.size(2), like.size(1), like.size(3)}, like.options()).transpose(1, 2);
}

std::tuple<at::Tensor, at::Tensor> attend(c10::DispatchKeySet keys, const at::Tensor& query, const at::Tensor& key,
                                          const at::Tensor& value, double dropout, bool causal,
                                          const std::optional<at::Tensor>& mask, std::optional<double> scale) {
  const AttentionCall call{query, key, value, causal, scale};
  if (!call.suits_kernel(keys, dropout, mask)) {
    return at::_ops::_scaled_dot_product_flash_attention_for_cpu::redispatch(below_backend_select(keys), query, key,
                                                                             value, dropout, causal, mask, scale);
  }
  const at::Tensor result = empty_heads(query);
  const at::Tensor log_sum = at::empty({query.size(0), query.size(2), query.size(1)}, query.options()).transpose(1, 2);
  call.for_heads(result, log_sum, [](const kernels::AttentionHead& head, auto /*rows*/) { kernels::attention(head); });
  return {result, log_sum};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> attend_backward(c10::DispatchKeySet keys, const at::Tensor& gradient,
                                                               const at::Tensor& query, const at::Tensor& key,
                                                               const at::Tensor& value, const at::Tensor& result,
                                                               const at::Tensor& log_sum, double dropout, bool causal,
                                                               const std::optional<at::Tensor>& mask,
                                                               std::optional<double> scale) {
  const AttentionCall call{query, key, value, causal, scale};
  if (!call.suits_kernel(keys, dropout, mask) || result.stride(3) != 1 || !gradient.defined()) {
    return at::_ops::_scaled_dot_product_flash_attention_for_cpu_backward::redispatch(
        below_backend_select(keys), gradient, query, key, value, result, log_sum, dropout, causal, mask, scale);
  }
  const at::Tensor of_result = gradient.stride(3) == 1 ? gradient : gradient.contiguous();
  const at::Tensor of_query = empty_heads(query);
  const at::Tensor of_key = empty_heads(key).zero_();
  const at::Tensor of_value = empty_heads(value).zero_();
  call.for_heads(result, log_sum, [&](const kernels::AttentionHead& head, auto rows) {
    kernels::attention_backward(head, {rows(of_result), rows(of_query), rows(of_key), rows(of_value)});
  });
  return {of_query, of_key, of_value};
}

}  // namespace

OperatorOverride override_attention() {
  return override_operators("attention", c10::DispatchKey::BackendSelect, [](torch::Library& kernels) {
    kernels.impl("_scaled_dot_product_flash_attention_for_cpu", TORCH_FN(attend));
    kernels.impl("_scaled_dot_product_flash_attention_for_cpu_backward", TORCH_FN(attend_backward));
  });
}

}  // namespace lockstep::detail
