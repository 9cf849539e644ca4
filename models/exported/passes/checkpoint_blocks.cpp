#include <algorithm>
#include <set>

#include <lockstep/models/exported/graph/analysis.h>
#include <lockstep/models/exported/passes/passes.h>

namespace lockstep::exported {
namespace {

Operand in_slot(size_t slot) { return {.source = Operand::Source::slot, .slot = slot}; }

// The wrapper of the nodes from `begin` to `end`. Its settings are the buffers that it writes to, which it also has
// among its graph's inputs. Nothing if other memory that crosses its border is written to.
std::optional<Node> wrap_block(const Graph& graph, int64_t begin, int64_t end, const std::vector<int64_t>& last_write) {
  Graph inner{.slots = graph.slots, .nodes = {graph.nodes.begin() + begin, graph.nodes.begin() + end}};
  std::set<size_t> made;
  std::vector<size_t> read;
  for (const Node& node : inner.nodes) {
    if (node.target == chunked_loss_target) return std::nullopt;
    made.insert(node.outputs.begin(), node.outputs.end());
    for (const Operand& input : node.inputs) input.list_slots(read);
  }
  Node wrapper{.kind = Node::Kind::checkpoint, .target = "the module " + inner.nodes.front().block};
  for (const size_t slot : std::set(read.begin(), read.end())) {
    if (made.contains(slot)) continue;
    inner.inputs.push_back(slot);
    if (last_write[slot] < begin) continue;
    if (std::ranges::count(graph.inputs, slot) == 0) return std::nullopt;
    wrapper.inputs.push_back(in_slot(slot));
  }
  wrapper.settings = wrapper.inputs.size();
  std::ranges::transform(inner.inputs, std::back_inserter(wrapper.inputs), in_slot);

  read.clear();
  for (const Operand& output : graph.outputs) output.list_slots(read);
  for (const Node& later : std::span(graph.nodes).subspan(static_cast<size_t>(end))) {
    for (const Operand& input : later.inputs) input.list_slots(read);
  }
  for (const size_t slot : std::set(read.begin(), read.end())) {
    if (!made.contains(slot)) continue;
    if (last_write[slot] >= end) return std::nullopt;
    wrapper.outputs.push_back(slot);
    inner.outputs.push_back(in_slot(slot));
  }
  wrapper.graphs.push_back(std::move(inner));
  return wrapper;
}

}  // namespace

int64_t checkpoint_blocks(Graph& graph) {
  const std::vector<int64_t> last_write = last_writes(graph);
  std::vector<Node> nodes;
  int64_t count = 0;
  for (auto first = graph.nodes.begin(); first != graph.nodes.end();) {
    const auto end =
        std::find_if(first, graph.nodes.end(), [&](const Node& node) { return node.block != first->block; });
    // A single operator has nothing in between to save.
    const bool is_worth_it = !first->block.empty() && end - first > 1;
    if (auto wrapper = is_worth_it
                           ? wrap_block(graph, first - graph.nodes.begin(), end - graph.nodes.begin(), last_write)
                           : std::nullopt) {
      nodes.push_back(std::move(*wrapper));
      ++count;
    } else {
      nodes.insert(nodes.end(), first, end);
    }
    first = end;
  }
  graph.nodes = std::move(nodes);
  return count;
}

}  // namespace lockstep::exported
