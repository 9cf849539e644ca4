#include <algorithm>

#include <lockstep/models/exported/graph/analysis.h>
#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/models/exported/program/optimised_graph.h>

namespace lockstep {

const std::vector<std::string>& pass_names() {
  static const std::vector<std::string> names{"gelu",           "rms-norm",     "swiglu",      "rotary",
                                              "embedding-rows", "chunked-loss", "causal-mask", "rows"};
  return names;
}

namespace exported {

OptimisedGraph::OptimisedGraph(Graph exported, const ExportedOptions& options) : graph(std::move(exported)) {
  const auto run = [&](const char* name, const std::function<int64_t(Graph&)>& pass) {
    if (std::ranges::count(options.passes, name) > 0) counts[name] = pass(graph);
  };
  const auto tidy = [&] {
    if (!options.passes.empty()) remove_dead_code(graph);
  };
  pin_nodes(graph);
  tidy();
  run("gelu", fuse_gelu);
  run("rms-norm", fuse_rms_norm);
  run("swiglu", fuse_swiglu);
  run("rotary", fuse_rotary);
  run("embedding-rows", add_embedding_gradients_by_rows);
  run("chunked-loss", [&](Graph& /*graph*/) { return chunk_losses(graph, chunked_scores); });
  tidy();

  // The last two act while the graph runs. Without attention, few of a block's operators would be the plan's to
  // checkpoint.
  const int64_t attentions = std::ranges::count_if(graph.nodes, is_attention);
  const int64_t layers = std::ranges::count_if(graph.nodes, [&](const Node& node) {
    const TensorInfo* input = node.target == "aten.linear.default" ? float_tensor(graph, node.inputs.front()) : nullptr;
    return input != nullptr && input->sizes.size() == 3 && !options.activation_checkpointing;
  });
  run("causal-mask", [&](Graph& /*graph*/) { return attentions; });
  run("rows", [&](Graph& /*graph*/) { return attentions + layers; });
  if (options.activation_checkpointing) {
    checkpoints = applies("rows")
                      ? std::ranges::count_if(graph.nodes, [](const Node& node) { return !node.block.empty(); })
                      : checkpoint_blocks(graph);
  }
  graph.plan_lifetimes();
  for_each_node(graph, [&](const Node& node) {
    has_dropout |= is_random(node) && (is_attention(node) || node.target == "aten.dropout.default");
  });
}

void append_cross_entropy(Graph& graph, const Operand& scores) {
  const auto add = [&](const char* name, std::vector<Operand> inputs, TensorInfo result) {
    graph.nodes.push_back(aten_node(name, std::move(inputs), graph.add_slot(std::move(result))));
    return Operand{.source = Operand::Source::slot, .slot = graph.nodes.back().outputs.front()};
  };
  const TensorInfo info = graph.slots[scores.slot].value();
  graph.inputs.push_back(graph.add_slot(TensorInfo{.type = at::kLong, .sizes = {std::nullopt}}));
  const Operand rows = add("flatten.using_ints", {scores, {.constant = 0}, {.constant = -2}},
                           {info.type, {std::nullopt, info.sizes.back()}});
  graph.outputs.push_back(add("cross_entropy_loss.default",
                              {rows, {.source = Operand::Source::slot, .slot = graph.inputs.back()}}, {info.type}));
}

}  // namespace exported
}  // namespace lockstep
