#include <algorithm>
#include <ranges>

#include <lockstep/models/exported/graph/analysis.h>
#include <lockstep/models/exported/passes/passes.h>

namespace lockstep::exported {
namespace {

// Asserts stay: they cost little, and guard what the export assumed. A random number that is drawn moves the later
// ones.
bool has_effect(const Node& node) {
  return node.pinned || !node.graphs.empty() || is_random(node) || (node.op && node.op->schema().returns().empty());
}

}  // namespace

int64_t remove_dead_code(Graph& graph) {
  std::vector<bool> read(graph.slots.size());
  const auto note = [&](const std::vector<Operand>& operands) {
    std::vector<size_t> slots;
    for (const Operand& operand : operands) operand.list_slots(slots);
    for (const size_t slot : slots) read[slot] = true;
  };
  note(graph.outputs);
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (!has_effect(node) && std::ranges::none_of(node.outputs, [&](size_t slot) { return read[slot]; })) continue;
    note(node.inputs);
    kept.push_back(std::move(node));
  }
  const int64_t removed = std::ssize(graph.nodes) - std::ssize(kept);
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  return removed;
}

}  // namespace lockstep::exported
