#include <lockstep/models/exported/passes/portable.h>

namespace lockstep::exported {
namespace {

const std::optional<TensorInfo>& result_of(const Graph& graph, const Node& node) {
  return graph.slots[node.outputs.at(0)];
}

// A view fails where another kernel has laid a tensor out differently, and reshape is the same wherever it works. A
// size of -1 cannot be worked out for the empty batch of an idle rank, but the archive may have recorded it.
void reshape_in_place_of_view(const Graph& graph, Node& node) {
  node.op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::reshape", "");
  const auto& sizes = result_of(graph, node).value().sizes;
  std::vector<Operand>& shape = node.inputs.back().items;
  for (size_t i = 0; i < std::min(shape.size(), sizes.size()); ++i) {
    if (c10::IValue& size = shape[i].constant; size.isInt() && size.toInt() == -1 && sizes[i]) size = *sizes[i];
  }
}

// With none named, a factory would make its tensor on the CPU, and in the type that the model was exported in.
void name_device_and_type(const Graph& graph, Node& node) {
  if (Operand* device = node.argument("device")) *device = {.source = Operand::Source::device};
  if (Operand* type = node.argument("dtype"); type != nullptr && type->constant.isNone())
    *type = {.constant = result_of(graph, node).value().type};
}

}  // namespace

void make_portable(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (Graph& inner : node.graphs) make_portable(inner);
    if (!node.op) continue;
    if (node.target == "aten.view.default" || node.target == "aten.reshape.default")
      reshape_in_place_of_view(graph, node);
    node.fills = node.target == "aten.masked_fill.Scalar" || node.target == "aten.masked_fill_.Scalar";
    node.avoids_cudnn = node.argument("bidirectional") != nullptr;
    const auto& arguments = node.op->schema().arguments();
    if (!arguments.empty() && arguments.front().type()->kind() != c10::TypeKind::TensorType)
      name_device_and_type(graph, node);
  }
  graph.plan_lifetimes();
}

}  // namespace lockstep::exported
