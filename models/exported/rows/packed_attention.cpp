#include <algorithm>

#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include <lockstep/models/exported/rows/packed_attention.h>

namespace lockstep::exported {
namespace {

using Sample = Sight::Sample;

// The queries, keys and values are packed as [rows, heads, width].
struct PackedCall {
  Attention call;
  RowLayout query_layout, key_layout, value_layout, result_layout;
  SampleKeys keys;
  std::shared_ptr<const Sight> sight;

  // PyTorch's causal kernel for CPUs is aligned at the start.
  static bool needs_mask(const Sample& sample) {
    return sample.kind == Sight::Kind::masked ||
           (sample.kind == Sight::Kind::causal && sample.keys.size() != sample.queries.size());
  }

  // Neighbours that have the same positions and need no mask go in one call.
  std::vector<std::span<const Sample>> groups() const {
    std::vector<std::span<const Sample>> all;
    for (const Sample& sample : sight->samples) {
      const Sample* first = all.empty() ? nullptr : all.back().data();
      if (first != nullptr && !needs_mask(sample) && first->kind == sample.kind && first->queries == sample.queries &&
          first->keys == sample.keys) {
        all.back() = {first, all.back().size() + 1};
      } else {
        all.emplace_back(&sample, 1);
      }
    }
    return all;
  }

  at::Tensor of_group(std::span<const Sample> group, const std::array<at::Tensor, 3>& packed,
                      const Tensors& masks) const {
    const Sample& first = group.front();
    const auto by_heads = [&](const at::Tensor& rows) {
      return rows.unflatten(0, {std::ssize(group), -1}).transpose(1, 2);
    };
    Attention part = call;
    part.query = by_heads(packed[0]);
    part.key = by_heads(packed[1]);
    part.value = by_heads(packed[2]);
    part.is_causal = first.kind == Sight::Kind::causal && !needs_mask(first);
    if (needs_mask(first)) {
      const auto pick = [](const at::Tensor& mask, int64_t axis, const std::vector<int64_t>& positions) {
        return mask.size(axis) == 1 ? mask : mask.index_select(axis, indices_on(at::kCPU, positions));
      };
      const at::Tensor& mask = masks[masks.size() == 1 ? 0 : static_cast<size_t>(first.index)];
      part.mask = pick(pick(mask, 2, first.queries), 3, first.keys);
    }
    const at::Tensor result = part.run([&](const at::Tensor& weights) {
      detail::DropoutKeys lines{.columns = first.keys};
      for (const Sample& sample : group) lines.lines.push_back(keys[static_cast<size_t>(sample.index)]);
      lines.spread(1, weights.size(1));
      lines.spread(2, first.queries);
      return detail::dropout(weights, call.rate, std::move(lines));
    });
    return result.transpose(1, 2).flatten(0, 1);
  }

  at::Tensor on_cpu(const Tensors& packed, const at::Tensor& mask) const {
    const std::vector<std::span<const Sample>> all = groups();
    const Tensors masks = mask.split(1);
    if (all.size() == 1) return of_group(all.front(), {packed[0], packed[1], packed[2]}, masks);
    std::vector<int64_t> query_rows;
    std::vector<int64_t> key_rows;
    for (const std::span<const Sample> group : all) {
      query_rows.push_back(std::ssize(group) * std::ssize(group.front().queries));
      key_rows.push_back(std::ssize(group) * std::ssize(group.front().keys));
    }
    const std::array parts{packed[0].split_with_sizes(query_rows), packed[1].split_with_sizes(key_rows),
                           packed[2].split_with_sizes(key_rows)};
    Tensors results;
    for (size_t i = 0; i < all.size(); ++i)
      results.push_back(of_group(all[i], {parts[0][i], parts[1][i], parts[2][i]}, masks));
    return at::cat(results);
  }

  // Undefined where that kernel does not apply: in fp32, on an old GPU, or with another mask.
  at::Tensor by_variable_length_flash(Tensors packed) const {
    const auto is_causal = [](const Sample& each) {
      return each.kind == Sight::Kind::causal || (each.kind == Sight::Kind::all && each.queries.size() == 1);
    };
    const bool sees_all =
        std::ranges::all_of(sight->samples, [](const Sample& each) { return each.kind == Sight::Kind::all; });
    if (!sees_all && !std::ranges::all_of(sight->samples, is_causal)) return {};
    Tensors by_heads;
    for (at::Tensor& each : packed) {
      if (at::autocast::is_autocast_enabled(at::kCUDA) && each.scalar_type() != at::kDouble)
        each = each.to(at::autocast::get_autocast_dtype(at::kCUDA));
      if (!at::isReducedFloatingType(each.scalar_type()) || each.size(2) % 8 != 0 || each.size(2) != packed[0].size(2))
        return {};
      if (each.stride(2) != 1) each = each.contiguous();
      by_heads.push_back(each.unsqueeze(0).transpose(1, 2));
    }
    const auto choice = static_cast<at::SDPBackend>(
        at::_fused_sdp_choice(by_heads[0], by_heads[1], by_heads[2], {}, call.rate, false, call.scale, call.grouped));
    if (choice != at::SDPBackend::flash_attention && choice != at::SDPBackend::cudnn_attention) return {};

    std::array<std::vector<int32_t>, 2> starts{{{0}, {0}}};
    std::array<int64_t, 2> longest{};
    for (const Sample& sample : sight->samples) {
      for (const size_t side : {0U, 1U}) {
        const int64_t count = std::ssize(side == 0 ? sample.queries : sample.keys);
        starts[side].push_back(starts[side].back() + static_cast<int32_t>(count));
        longest[side] = std::max(longest[side], count);
      }
    }
    const auto on_device = [&](size_t side) {
      return detail::upload(at::tensor(starts[side], at::kInt), packed[0].device());
    };
    return std::get<0>(at::_flash_attention_forward(packed[0], packed[1], packed[2], on_device(0), on_device(1),
                                                    longest[0], longest[1], call.rate, !sees_all,
                                                    /*return_debug_mask=*/false, call.scale));
  }

  // One call on whole tensors, with zeros for the rows that nothing sees.
  at::Tensor by_padding(const Tensors& packed, const at::Tensor& mask) const {
    const auto padded = [](const at::Tensor& rows, const RowSet& held, const RowLayout& layout) {
      if (rows.size(0) == layout.rows()) return layout.unpack(rows);
      return layout.unpack(
          rows.new_zeros(layout.packed_sizes(layout.rows())).index_copy(0, indices_on(rows.device(), *held), rows));
    };
    Attention whole = call;
    whole.query = padded(packed[0], sight->queries, query_layout);
    whole.key = padded(packed[1], sight->keys, key_layout);
    whole.value = padded(packed[2], sight->keys, value_layout);
    const bool is_whole = packed[0].size(0) == query_layout.rows() && packed[1].size(0) == key_layout.rows();
    const bool is_plain = is_whole && groups().size() == 1 && !needs_mask(sight->samples.front());
    whole.is_causal = is_plain && sight->samples.front().kind == Sight::Kind::causal;
    if (!is_plain) whole.mask = detail::upload(mask, packed[0].device());
    return result_layout.pack(whole.run(), sight->queries);
  }

  at::Tensor run(const Tensors& packed, const at::Tensor& mask) const {
    if (packed.front().is_cpu()) return on_cpu(packed, mask);
    const at::Tensor result = by_variable_length_flash(packed);
    return result.defined() ? result : by_padding(packed, mask);
  }
};

bool fits_rule(const RowPlan& plan, const Attention& call, const SampleKeys& keys) {
  for (const at::Tensor& each : {call.query, call.key, call.value}) {
    if (each.dim() != 4 || each.numel() == 0 || each.size(0) != call.query.size(0)) return false;
    if (is_placeholder(each) && (plan.layout_of(each).batch_axis != 0 || plan.layout_of(each).length_axis != 2))
      return false;
  }
  const std::array weights{call.query.size(0), call.query.size(1), call.query.size(2), call.key.size(2)};
  if (call.mask.defined() &&
      (is_placeholder(call.mask) || call.is_causal || !at::is_expandable_to(call.mask.sizes(), weights)))
    return false;
  return call.key.size(2) == call.value.size(2) &&
         call.query.size(1) >= std::max(call.key.size(1), call.value.size(1)) &&
         (call.rate == 0 || keys.empty() || std::ssize(keys) == call.query.size(0));
}

}  // namespace

const PackedAttention::Known& PackedAttention::mask_of(const Attention& call) {
  const std::array<int64_t, 4> facts{call.query.size(0), call.query.size(2), call.key.size(2), call.is_causal ? 1 : 0};
  const auto found = std::ranges::find_if(
      known_, [&](const Known& each) { return each.given.is_same(call.mask) && each.facts == facts; });
  if (found != known_.end()) return *found;
  at::Tensor mask = call.mask;
  if (!mask.defined())
    mask = call.is_causal ? at::ones({facts[1], facts[2]}, at::kBool).tril_() : at::ones({1}, at::kBool);
  while (mask.dim() < 4) mask = mask.unsqueeze(0);
  // Transformers expands its masks, and reading those copies would take long.
  for (int64_t axis = 0; axis < 4; ++axis) {
    if (mask.stride(axis) == 0 && !mask.requires_grad()) mask = mask.narrow(axis, 0, 1);
  }
  return known_.emplace_back(
      Known{call.mask, facts, mask, std::make_shared<Visibility>(mask, facts[0], facts[1], facts[2])});
}

Tensors PackedAttention::defer(RowPlan& plan, const Node& node, const Values& arguments, const SampleKeys& keys) {
  const Attention call(arguments);
  if (!fits_rule(plan, call, keys)) return {};
  const Known& known = mask_of(call);
  Step step{.tensors = {known.mask}};
  for (const at::Tensor& each : {call.query, call.key, call.value})
    step.sources.push_back(is_placeholder(each) ? each : plan.lift(node, each, 2));
  RowLayout result = plan.layout_of(step.sources[0]);
  result.sizes.back() = call.value.size(3);

  const auto packed =
      std::make_shared<PackedCall>(PackedCall{call, plan.layout_of(step.sources[0]), plan.layout_of(step.sources[1]),
                                              plan.layout_of(step.sources[2]), result, keys});
  packed->call.query = packed->call.key = packed->call.value = packed->call.mask = at::Tensor();
  step.needs = [packed, visibility = known.visibility](const RowSet& rows) {
    packed->sight = visibility->sight_of(rows);
    return std::vector{rows, packed->sight->keys, packed->sight->keys};
  };
  step.compute = [packed](const RowSet& /*rows*/, const Tensors& sources, const Tensors& tensors) {
    return Tensors{packed->run(sources, tensors.front())};
  };
  return plan.add(node, std::move(step), {result});
}

}  // namespace lockstep::exported
