#include <algorithm>
#include <set>

#include <ATen/ExpandUtils.h>

#include <lockstep/models/exported/rows/rules.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {
namespace {

bool holds_placeholder(const c10::IValue& value) { return value.isTensor() && is_placeholder(value.toTensor()); }

bool is_elementwise(const Node& node, const Values& arguments) {
  static const std::set<std::string> untagged{"aten::to", "aten::contiguous", "aten::alias", "aten::detach"};
  if (!node.op) return node.target == "lockstep.tanh_gelu" || node.target == "lockstep.swiglu";
  // A layout for images does not fit a packed value.
  if (const auto format = node.op->schema().argumentIndexWithName("memory_format")) {
    const c10::IValue& given = arguments[static_cast<size_t>(*format)];
    if (!given.isNone() && given.toMemoryFormat() != at::MemoryFormat::Contiguous &&
        given.toMemoryFormat() != at::MemoryFormat::Preserve)
      return false;
  }
  if (node.target == "aten.to.other") return false;
  return untagged.contains(node.op->schema().name()) ||
         (node.op->hasTag(at::Tag::pointwise) && !node.op->hasTag(at::Tag::nondeterministic_seeded) &&
          !node.op->hasTag(at::Tag::data_dependent_output));
}

// Calls the node with packed values for its placeholders. With `broadcasts`, its other tensors are packed too.
Tensors add_call(RowPlan& plan, const Node& node, Values arguments, const RowLayout& result, bool broadcasts) {
  Step step;
  std::vector<size_t> of_sources;
  std::vector<size_t> of_tensors;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor() || !arguments[i].toTensor().defined()) continue;
    // A constant may be a wrapped number, which must stay one.
    if (node.inputs[i].source == Operand::Source::constant ||
        arguments[i].toTensor().unsafeGetTensorImpl()->is_wrapped_number())
      continue;
    const bool is_source = holds_placeholder(arguments[i]);
    (is_source ? of_sources : of_tensors).push_back(i);
    (is_source ? step.sources : step.tensors).push_back(std::exchange(arguments[i], {}).toTensor());
  }
  step.compute = [=, &node](const RowSet& rows, const Tensors& sources, const Tensors& tensors) {
    Values stack = arguments;
    for (size_t i = 0; i < sources.size(); ++i) stack[of_sources[i]] = sources[i];
    for (size_t i = 0; i < tensors.size(); ++i) {
      stack[of_tensors[i]] =
          broadcasts && tensors[i].dim() > 0 ? result.pack(detail::solid(tensors[i]), rows) : tensors[i];
    }
    node.call(stack);
    return Tensors{stack.front().toTensor()};
  };
  return plan.add(node, std::move(step), {result});
}

Tensors defer_broadcast(RowPlan& plan, const Node& node, const Values& arguments, bool needs_last_axis) {
  const auto first = std::ranges::find_if(arguments, holds_placeholder);
  if (first == arguments.end()) return {};
  RowLayout layout = plan.layout_of(first->toTensor());
  if (needs_last_axis && layout.is_row_axis(layout.rank() - 1)) return {};
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor& tensor = argument.toTensor();
    if (is_placeholder(tensor) ? !layout.has_rows_of(plan.layout_of(tensor)) : !layout.admits(tensor.sizes()))
      return {};
    layout.sizes = at::infer_size_dimvector(layout.sizes, tensor.sizes());
  }
  return add_call(plan, node, arguments, layout, /*broadcasts=*/true);
}

// An operator that mixes the last `axes` of its argument `input`, and leaves the last one `width` wide.
struct Layer {
  size_t input = 0;
  int64_t axes = 1;
  std::optional<int64_t> width;
};

std::optional<Layer> as_layer(const Node& node, const Values& arguments) {
  const auto is_of_rank = [&](size_t index, int64_t rank) { return arguments[index].toTensor().dim() == rank; };
  const std::string& target = node.target;
  if (target == "lockstep.rms_norm") {
    return arguments[1].toTensor().numel() == arguments[0].toTensor().size(-1) ? std::optional(Layer()) : std::nullopt;
  }
  if (target == "aten.layer_norm.default" || target == "aten.rms_norm.default")
    return Layer{.axes = std::ssize(arguments[1].toListRef())};
  if (target == "aten.linear.default" && is_of_rank(1, 2) && (arguments[2].isNone() || is_of_rank(2, 1)))
    return Layer{.width = arguments[1].toTensor().size(0)};
  if ((target == "aten.matmul.default" || target == "aten.mm.default") && is_of_rank(1, 2))
    return Layer{.width = arguments[1].toTensor().size(1)};
  if (target == "aten.addmm.default" && is_of_rank(0, 1))
    return Layer{.input = 1, .width = arguments[2].toTensor().size(1)};
  return std::nullopt;
}

Tensors defer_layer(RowPlan& plan, const Node& node, Values arguments, const Layer& layer) {
  c10::IValue& input = arguments[layer.input];
  if (std::ranges::count_if(arguments, holds_placeholder) != (holds_placeholder(input) ? 1 : 0)) return {};
  if (!holds_placeholder(input)) {
    if (input.toTensor().dim() != 3 || input.toTensor().numel() == 0 || layer.axes != 1) return {};
    input = plan.lift(node, input.toTensor(), 1);
  }
  RowLayout layout = plan.layout_of(input.toTensor());
  if (std::max(layout.batch_axis, layout.length_axis) >= layout.rank() - layer.axes) return {};
  layout.sizes.back() = layer.width.value_or(layout.sizes.back());
  return add_call(plan, node, std::move(arguments), layout, /*broadcasts=*/false);
}

}  // namespace

Tensors defer_row_wise(RowPlan& plan, const Node& node, const Values& arguments) {
  if (node.outputs.size() != 1) return {};
  if (const std::optional<Layer> layer = as_layer(node, arguments)) return defer_layer(plan, node, arguments, *layer);
  const bool is_rotary = node.target == "lockstep.rotary";
  return is_rotary || is_elementwise(node, arguments) ? defer_broadcast(plan, node, arguments, is_rotary) : Tensors();
}

Tensors defer_dropout(RowPlan& plan, const Node& node, const Values& arguments, const SampleKeys& keys) {
  const at::Tensor& x = arguments[0].toTensor();
  const double rate = arguments[2].toBool() ? arguments[1].toDouble() : 0;
  if (!is_placeholder(x)) return {};
  if (rate == 0) return {x};
  const RowLayout layout = plan.layout_of(x);
  if (keys.empty()) return add_call(plan, node, arguments, layout, /*broadcasts=*/false);
  if (layout.batch != std::ssize(keys) || layout.batch_axis != 0 || layout.is_row_axis(layout.rank() - 1) ||
      (layout.is_flat() && layout.rank() != 2)) {
    return {};
  }
  const auto compute = [=](const RowSet& rows, const Tensors& sources, const Tensors& /*tensors*/) {
    detail::DropoutKeys lines;
    for (const int64_t row : *rows) {
      lines.lines.push_back(detail::DropoutKeys::moved(keys[static_cast<size_t>(row / layout.length)],
                                                       std::max<int64_t>(layout.length_axis, 1), row % layout.length));
    }
    for (int64_t axis = 1; axis + 1 < layout.rank(); ++axis) {
      if (!layout.is_row_axis(axis)) lines.spread(axis, layout.sizes[axis]);
    }
    return Tensors{detail::dropout(sources.front(), rate, std::move(lines))};
  };
  return plan.add(node, {.sources = {x}, .compute = compute}, {layout});
}

}  // namespace lockstep::exported
