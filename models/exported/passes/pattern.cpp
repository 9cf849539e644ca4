#include <cmath>

#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/runtime/text.h>

namespace lockstep::exported {
namespace {

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), producers_(graph.slots.size()) {
    for (const Node& node : graph.nodes) {
      if (node.op && !node.pinned && node.outputs.size() == 1) producers_[node.outputs.front()] = &node;
    }
  }

  bool matches(const Pattern& pattern, const Operand& operand, Bindings& found) const {
    const Node* node = operand.source == Operand::Source::slot ? producers_[operand.slot] : nullptr;
    switch (pattern.kind) {
      case Pattern::Kind::named: {
        const Operand& first = found.try_emplace(pattern.text, operand).first->second;
        return first.source == operand.source && first.slot == operand.slot && number_in(first) == number_in(operand);
      }
      case Pattern::Kind::number:
        return std::abs(number_in(operand).value_or(NAN) - pattern.number) <= 1e-12;
      case Pattern::Kind::list:
        return operand.items.size() == pattern.operands.size() && all_match(pattern.operands, operand.items, found);
      case Pattern::Kind::cast:
        return all_match(pattern.operands, {operand}, found) ||
               (node != nullptr && keeps_type(*node) && all_match(pattern.operands, node->inputs, found));
      default:
        return node != nullptr && matches_call(pattern, *node, found);
    }
  }

 private:
  bool keeps_type(const Node& node) const {
    if (node.target != "aten.to.dtype") return false;
    const TensorInfo* before = float_tensor(graph_, node.inputs.front());
    const auto& after = graph_.slots[node.outputs.front()];
    return before != nullptr && after && before->type == after->type;
  }

  // It leaves `found` as it was unless all match.
  bool all_match(const std::vector<Pattern>& patterns, const std::vector<Operand>& operands, Bindings& found) const {
    Bindings tried = found;
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (!matches(patterns[i], operands.at(i), tried)) return false;
    }
    found = std::move(tried);
    return true;
  }

  bool matches_call(const Pattern& pattern, const Node& node, Bindings& found) const {
    if (node.target != pattern.text) return false;
    for (size_t i = pattern.operands.size(); i < node.inputs.size(); ++i) {
      const auto& usual = node.op->schema().arguments()[i].default_value();
      if (node.inputs[i].source != Operand::Source::constant || !usual || node.inputs[i].constant != *usual)
        return false;
    }
    const bool commutes = node.target == "aten.add.Tensor" || node.target == "aten.mul.Tensor";
    return all_match(pattern.operands, node.inputs, found) ||
           (commutes && all_match(pattern.operands, {node.inputs[1], node.inputs[0]}, found));
  }

  const Graph& graph_;
  std::vector<const Node*> producers_;
};

}  // namespace

int64_t rewrite(Graph& graph, const Pattern& pattern, const std::function<bool(Node&, const Bindings&)>& replace) {
  const Matcher matcher(graph);
  int64_t count = 0;
  for (Node& node : graph.nodes) {
    Bindings found;
    if (node.target != pattern.text || node.outputs.size() != 1) continue;
    if (matcher.matches(pattern, {.source = Operand::Source::slot, .slot = node.outputs.front()}, found) &&
        replace(node, found))
      ++count;
  }
  return count;
}

void turn_into(Node& node, const std::string& name, Function function, std::vector<Operand> inputs) {
  node.kind = Node::Kind::function;
  node.op.reset();
  node.function = function;
  node.target = "lockstep." + name;
  node.inputs = std::move(inputs);
}

Node aten_node(const std::string& name, std::vector<Operand> inputs, size_t output) {
  const std::vector<std::string> parts = split(name, '.');
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      ("aten::" + parts[0]).c_str(), parts[1] == "default" ? "" : parts[1].c_str());
  for (size_t i = inputs.size(); i < op.schema().arguments().size(); ++i)
    inputs.push_back({.constant = op.schema().arguments()[i].default_value().value()});
  return {.op = op, .inputs = std::move(inputs), .outputs = {output}, .target = "aten." + name};
}

std::optional<double> number_in(const Operand& operand) {
  const c10::IValue& value = operand.constant;
  if (operand.source != Operand::Source::constant) return std::nullopt;
  if (value.isInt() || value.isDouble() || value.isBool()) return value.toScalar().toDouble();
  if (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() == 0 && !value.toTensor().is_complex())
    return value.toTensor().item<double>();
  return std::nullopt;
}

const TensorInfo* float_tensor(const Graph& graph, const Operand& operand) {
  if (operand.source != Operand::Source::slot) return nullptr;
  const std::optional<TensorInfo>& info = graph.slots[operand.slot];
  return info && at::isFloatingType(info->type) && !info->sizes.empty() ? &*info : nullptr;
}

bool is_last_axis(const Operand& axis, const TensorInfo& tensor) {
  const c10::IValue& value = axis.constant;
  const c10::IValue only = value.isIntList() && value.toListRef().size() == 1 ? value.toListRef().front() : value;
  return only.isInt() && (only.toInt() == -1 || only.toInt() == std::ssize(tensor.sizes) - 1);
}

}  // namespace lockstep::exported
