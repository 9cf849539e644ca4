#include <algorithm>
#include <set>

#include <ATen/ops/embedding.h>

#include <lockstep/io/hollow_tensor.h>
#include <lockstep/models/exported/archive/narrow_weights.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {
namespace {

using Arguments = std::span<const c10::IValue>;

c10::IValue narrow_linear(Arguments in) {
  return detail::frozen_linear(in[0].toTensor(), in[1].toTensor().t(),
                               in[2].isNone() ? at::Tensor() : in[2].toTensor());
}

c10::IValue narrow_addmm(Arguments in) {
  return detail::frozen_linear(in[1].toTensor(), in[2].toTensor(), in[0].toTensor());
}

c10::IValue narrow_embedding(Arguments in) { return at::embedding(in[0].toTensor(), in[1].toTensor()).to(at::kFloat); }

// Null if the node cannot take a narrow matrix as that argument.
Function narrow_form(const Node& node, size_t argument) {
  if (node.target == "aten.linear.default" && argument == 1) return narrow_linear;
  if (node.target == "aten.embedding.default" && argument == 0) return narrow_embedding;
  const bool is_layer = node.target == "aten.addmm.default" && argument == 2 && number_in(node.inputs[3]) == 1 &&
                        number_in(node.inputs[4]) == 1;
  return is_layer ? narrow_addmm : nullptr;
}

struct NarrowWeight {
  at::Tensor tensor;
  at::ScalarType wanted = at::kFloat;
  /// The function is null for a reader that needs the wanted type.
  std::vector<std::pair<Node*, Function>> readers;
};

using NarrowWeights = std::map<const void*, NarrowWeight>;

void find_readers(Program& program, NarrowWeights& found) {
  std::map<size_t, NarrowWeight*> by_slot;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const at::Tensor& tensor = program.inputs[i].tensor;
    const std::optional<TensorInfo>& info = program.graph.slots[program.graph.inputs[i]];
    if (!tensor.defined() || !info || !at::isReducedFloatingType(tensor.scalar_type()) ||
        !at::isFloatingType(info->type) || info->type == tensor.scalar_type())
      continue;
    by_slot[program.graph.inputs[i]] =
        &found.try_emplace(tensor.unsafeGetTensorImpl(), NarrowWeight{.tensor = tensor, .wanted = info->type})
             .first->second;
  }
  const auto note = [&](const Operand& operand, Node* node, Function function) {
    std::vector<size_t> slots;
    operand.list_slots(slots);
    for (const size_t slot : slots) {
      if (by_slot.contains(slot)) by_slot[slot]->readers.emplace_back(node, function);
    }
  };
  for (Node& node : program.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) note(node.inputs[i], &node, narrow_form(node, i));
  }
  for (const Operand& output : program.graph.outputs) note(output, nullptr, nullptr);
}

}  // namespace

void fit_narrow_weights(std::span<Program* const> programs) {
  NarrowWeights found;
  for (Program* program : programs) find_readers(*program, found);
  for (const auto& [address, weight] : found) {
    const bool stays = !weight.tensor.requires_grad() && weight.tensor.dim() == 2 && weight.wanted == at::kFloat &&
                       std::ranges::all_of(weight.readers, [](const auto& each) { return each.second != nullptr; });
    if (!stays) {
      weight.tensor.set_data(detail::retyped(weight.tensor.detach(), weight.wanted));
      continue;
    }
    for (const auto& [node, function] : weight.readers) node->function = function;
  }
}

}  // namespace lockstep::exported
