#include <ATen/autocast_mode.h>

#include <lockstep/models/exported/program/attention_masks.h>
#include <lockstep/models/exported/program/executor.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/precision.h>

namespace lockstep::exported {
namespace {

using Values = std::vector<c10::IValue>;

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
  return execute(node.graphs.front(), std::move(operands), device);
}

Values run_wrapper(const Node& node, Values settings, c10::Device device) {
  const auto first_operand = settings.begin() + static_cast<ptrdiff_t>(node.settings);
  Values operands(std::make_move_iterator(first_operand), std::make_move_iterator(settings.end()));
  if (node.kind == Node::Kind::autocast) return run_under_autocast(node, settings, std::move(operands), device);
  const bool on =
      settings.front().isTensor() ? settings.front().toTensor().is_nonzero() : settings.front().toScalar().toBool();
  if (node.kind == Node::Kind::cond) return execute(node.graphs[on ? 0 : 1], std::move(operands), device);
  const c10::AutoGradMode gradients(on);
  return execute(node.graphs.front(), std::move(operands), device);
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

Values execute(const Graph& graph, Values arguments, c10::Device device) {
  if (arguments.size() != graph.inputs.size())
    throw Error("a graph of ", graph.inputs.size(), " inputs was given ", arguments.size());
  Values values(graph.slots.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) values[graph.inputs[i]] = std::move(arguments[i]);
  Values stack;
  AttentionMasks masks;
  for (const Node& node : graph.nodes) {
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
  for (const Operand& output : graph.outputs) stack.push_back(output.value(values, device));
  return stack;
}

}  // namespace lockstep::exported
