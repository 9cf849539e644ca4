#include <set>

#include <ATen/Context.h>
#include <ATen/ScalarOps.h>
#include <c10/util/ScopeExit.h>

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {
namespace {

void clamp_fill(Values& stack) {
  const at::ScalarType type = stack.front().toTensor().scalar_type();
  if (!at::isReducedFloatingType(type) || !stack.back().isDouble() || !std::isfinite(stack.back().toDouble())) return;
  const double most = type == at::kHalf ? double{std::numeric_limits<at::Half>::max()}
                                        : double{std::numeric_limits<at::BFloat16>::max()};
  stack.back() = std::clamp(stack.back().toDouble(), -most, most);
}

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

void run_operator(const Node& node, Values& stack) {
  if (node.fills) clamp_fill(stack);
  if (node.avoids_cudnn && at::globalContext().userEnabledCuDNN()) {
    at::globalContext().setUserEnabledCuDNN(false);
    const auto restore = c10::make_scope_exit([] { at::globalContext().setUserEnabledCuDNN(true); });
    node.op->callBoxed(stack);
  } else if (node.op && node.function == nullptr) {
    node.op->callBoxed(stack);
  } else {
    stack = {node.function(stack)};
  }
}

void list_tensors(c10::ArrayRef<c10::IValue> values, std::vector<at::Tensor>& tensors) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
    if (value.isList()) list_tensors(value.toListRef(), tensors);
  }
}

void run_on_hollow_weights(const Node& node, Values& stack) {
  static const std::set<std::string> cast_by_autocast{"aten::linear", "aten::addmm",  "aten::mm",     "aten::bmm",
                                                      "aten::matmul", "aten::conv1d", "aten::conv2d", "aten::conv3d"};
  const bool casts = node.op && cast_by_autocast.contains(node.op->schema().name());
  for (c10::IValue& value : stack) {
    if (casts && value.isTensor()) value = detail::in_compute_type(value.toTensor());
  }
  std::vector<at::Tensor> tensors;
  list_tensors(stack, tensors);
  const detail::WeightUse use(tensors);
  run_operator(node, stack);
  // An embedding's gradient takes only the indices.
  if (node.target == "aten.embedding.default" || node.target == "lockstep.embedding") return;
  tensors.clear();
  list_tensors(stack, tensors);
  for (const at::Tensor& result : tensors) use.again_in_backward(result);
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

void Node::call(Values& stack) const {
  detail::HollowStorage::any_exists() && !only_takes_view() ? run_on_hollow_weights(*this, stack)
                                                            : run_operator(*this, stack);
}

bool Node::only_takes_view() const {
  static const std::set<std::string> views{"aten::sym_size",  "aten::t",      "aten::transpose",       "aten::permute",
                                           "aten::slice",     "aten::select", "aten::expand",          "aten::squeeze",
                                           "aten::unsqueeze", "aten::detach", "aten::alias",           "aten::split",
                                           "aten::chunk",     "aten::unbind", "aten::split_with_sizes"};
  return op && views.contains(op->schema().name());
}

std::string Node::describe() const { return printable(source.empty() ? target : concat(target, " (", source, ')')); }

void Graph::plan_lifetimes() {
  std::vector<bool> read_later(slots.size());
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

size_t Graph::add_slot(std::optional<TensorInfo> info) {
  slots.push_back(std::move(info));
  return slots.size() - 1;
}

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph& inner : node.graphs) for_each_node(inner, visit);
  }
}

}  // namespace lockstep::exported
