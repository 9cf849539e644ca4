#include <ATen/ScalarOps.h>
#include <ATen/autocast_mode.h>

#include <lockstep/models/exported/attention_masks.h>
#include <lockstep/models/exported/graph.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/precision.h>

namespace lockstep::exported {
namespace {

using Values = std::vector<c10::IValue>;

template <class Item, class Convert>
c10::IValue list_of(const Operand& operand, const Values& slots, c10::Device device, Convert convert) {
  c10::List<Item> list;
  list.reserve(operand.items.size());
  for (const Operand& item : operand.items) list.push_back(convert(item.value(slots, device)));
  return list;
}

c10::IValue list_value(const Operand& operand, const Values& slots, c10::Device device) {
  using Value = const c10::IValue&;
  switch (operand.wanted) {
    case Operand::Wanted::integers:
      return list_of<int64_t>(operand, slots, device, [](Value item) { return item.toScalar().toLong(); });
    case Operand::Wanted::fractions:
      return list_of<double>(operand, slots, device, [](Value item) { return item.toScalar().toDouble(); });
    case Operand::Wanted::booleans:
      return list_of<bool>(operand, slots, device, [](Value item) { return item.toScalar().toBool(); });
    case Operand::Wanted::scalars:
      return list_of<at::Scalar>(operand, slots, device, [](Value item) { return item.toScalar(); });
    case Operand::Wanted::optional_tensors:
      return list_of<std::optional<at::Tensor>>(operand, slots, device,
                                                [](Value item) { return item.toOptional<at::Tensor>(); });
    default:
      return list_of<at::Tensor>(operand, slots, device, [](Value item) { return item.toTensor(); });
  }
}

void clamp_fill(Values& stack) {
  const at::ScalarType type = stack.front().toTensor().scalar_type();
  if (!at::isReducedFloatingType(type) || !stack.back().isDouble() || !std::isfinite(stack.back().toDouble())) return;
  const double most = type == at::kHalf ? double{std::numeric_limits<at::Half>::max()}
                                        : double{std::numeric_limits<at::BFloat16>::max()};
  stack.back() = std::clamp(stack.back().toDouble(), -most, most);
}

Values run_under_autocast(const Node& node, const Values& settings, Values operands, c10::Device device) {
  const bool on = settings.at(2).toBool();
  std::optional<Autocast> scope;
  // As in eager mode, one that names GPUs does nothing to CPU tensors.
  if (!on || !device.is_cpu() || settings[0].toStringRef() != "cuda") {
    const auto type =
        settings[1].isNone() ? at::autocast::get_autocast_dtype(device.type()) : settings[1].toScalarType();
    const Precision reduced = type == at::kHalf ? Precision::fp16 : Precision::bf16;
    scope.emplace(device, on && at::isReducedFloatingType(type) ? reduced : Precision::fp32);
  }
  return node.graphs.front().run(std::move(operands), device);
}

Values run_wrapper(const Node& node, Values settings, c10::Device device) {
  const auto first_operand = settings.begin() + static_cast<ptrdiff_t>(node.settings);
  Values operands(std::make_move_iterator(first_operand), std::make_move_iterator(settings.end()));
  if (node.kind == Node::Kind::autocast) return run_under_autocast(node, settings, std::move(operands), device);
  const bool on =
      settings.front().isTensor() ? settings.front().toTensor().is_nonzero() : settings.front().toScalar().toBool();
  if (node.kind == Node::Kind::cond) return node.graphs[on ? 0 : 1].run(std::move(operands), device);
  const c10::AutoGradMode gradients(on);
  return node.graphs.front().run(std::move(operands), device);
}

void call(const Node& node, Values& stack, c10::Device device) {
  if (node.kind == Node::Kind::aten) {
    if (node.fills) clamp_fill(stack);
    node.op->callBoxed(stack);
  } else if (node.kind == Node::Kind::sizes) {
    stack = {node.arithmetic(stack)};
  } else {
    stack = run_wrapper(node, std::move(stack), device);
  }
}

void store(const Node& node, Values& results, Values& slots) {
  auto output = node.outputs.begin();
  const auto put = [&](c10::IValue value) {
    if (output == node.outputs.end()) throw Error(node.describe(), " gave more results than when it was exported");
    slots[*output++] = std::move(value);
  };
  for (c10::IValue& result : results) {
    if (!result.isTensorList()) {
      put(std::move(result));
      continue;
    }
    for (const c10::IValue& each : result.toListRef()) put(each);
  }
  if (!results.empty() && output != node.outputs.end())
    throw Error(node.describe(), " gave fewer results than when it was exported");
}

}  // namespace

c10::IValue Operand::value(const Values& slots, c10::Device device) const {
  if (source == Source::device) return device;
  if (source == Source::list) return list_value(*this, slots, device);
  const c10::IValue& found = source == Source::slot ? slots[slot] : constant;
  // As a wrapped number, it has no say in the type of the result.
  if (wanted == Wanted::tensor && found.isScalar()) return at::native::wrapped_scalar_tensor(found.toScalar());
  if (wanted == Wanted::fraction && found.isInt()) return static_cast<double>(found.toInt());
  return found;
}

void Operand::list_slots(std::vector<size_t>& slots) const {
  if (source == Source::slot) slots.push_back(slot);
  for (const Operand& item : items) item.list_slots(slots);
}

const Operand* Node::argument(std::string_view name) const {
  const std::optional<int> index = op ? op->schema().argumentIndexWithName(name) : std::nullopt;
  return index ? &inputs[static_cast<size_t>(*index)] : nullptr;
}

Operand* Node::argument(std::string_view name) { return const_cast<Operand*>(std::as_const(*this).argument(name)); }

std::string Node::describe() const { return printable(source.empty() ? target : concat(target, " (", source, ')')); }

void Graph::plan_lifetimes() {
  std::vector<bool> read_later(slots);
  std::vector<size_t> touched;
  for (const Operand& output : outputs) output.list_slots(touched);
  for (const size_t slot : touched) read_later[slot] = true;
  for (size_t index = nodes.size(); index-- > 0;) {
    Node& node = nodes[index];
    touched = node.outputs;
    for (const Operand& input : node.inputs) input.list_slots(touched);
    node.spent.clear();
    for (const size_t slot : touched) {
      if (!read_later[slot]) node.spent.push_back(slot);
      read_later[slot] = true;
    }
    for (Graph& inner : node.graphs) inner.plan_lifetimes();
  }
}

Values Graph::run(Values arguments, c10::Device device) const {
  if (arguments.size() != inputs.size())
    throw Error("a graph of ", inputs.size(), " inputs was given ", arguments.size());
  Values values(slots);
  for (size_t i = 0; i < inputs.size(); ++i) values[inputs[i]] = std::move(arguments[i]);
  Values stack;
  AttentionMasks masks;
  for (const Node& node : nodes) {
    stack.clear();
    try {
      for (const Operand& input : node.inputs) stack.push_back(input.value(values, device));
      if (node.target == "aten.scaled_dot_product_attention.default") masks.simplify(stack);
      call(node, stack, device);
    } catch (const c10::Error& error) {
      throw Error("in the exported model, ", node.describe(), " failed: ", printable(error.what_without_backtrace()));
    }
    store(node, stack, values);
    for (const size_t slot : node.spent) values[slot] = c10::IValue();
  }
  stack.clear();
  for (const Operand& output : outputs) stack.push_back(output.value(values, device));
  return stack;
}

}  // namespace lockstep::exported
