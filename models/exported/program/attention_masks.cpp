#include <algorithm>

#include <ATen/ops/ones.h>

#include <lockstep/models/exported/program/attention_masks.h>
#include <lockstep/models/exported/rows/attention.h>

namespace lockstep::exported {

AttentionMasks::Hides AttentionMasks::look_at(const at::Tensor& mask) {
  const bool additive = mask.is_floating_point();
  const double lowest = hiding_level(mask.scalar_type());
  const at::Tensor shown = additive ? mask.eq(0) : mask;
  const at::Tensor hidden = additive ? mask.lt(lowest) : mask.logical_not();
  const at::Tensor past = at::ones({mask.size(-2), mask.size(-1)}, shown.options()).tril();
  const at::Tensor found = at::stack({shown.all(), shown.where(past, hidden).all()}).cpu();
  if (found[0].item<bool>()) return Hides::nothing;
  return found[1].item<bool>() ? Hides::future : Hides::other;
}

void AttentionMasks::simplify(std::vector<c10::IValue>& arguments) {
  enum Argument : uint8_t { query, key, attn_mask = 3, is_causal = 5 };
  if (!arguments[attn_mask].isTensor() || arguments[is_causal].toBool()) return;
  const at::Tensor mask = arguments[attn_mask].toTensor();
  if (!mask.defined() || mask.requires_grad() || mask.dim() < 2) return;

  const auto known = std::ranges::find_if(seen_, [&](const Seen& each) {
    return each.mask.is_set_to(mask) && each.mask.dtype() == mask.dtype() && each.version == mask._version();
  });
  const Hides hides = known != seen_.end() ? known->hides : look_at(mask);
  if (known == seen_.end()) {
    if (seen_.size() == 2) seen_.erase(seen_.begin());  // Some models make a mask for each layer.
    seen_.push_back({.mask = mask, .version = mask._version(), .hides = hides});
  }

  const int64_t length = arguments[query].toTensor().size(-2);
  const bool square =
      arguments[key].toTensor().size(-2) == length && mask.size(-2) == length && mask.size(-1) == length;
  if (hides == Hides::other || (hides == Hides::future && !square)) return;
  arguments[attn_mask] = c10::IValue();
  arguments[is_causal] = hides == Hides::future;
}

}  // namespace lockstep::exported
