// Between an output layer and its cross-entropy there may be a bias, casts, reshapes, and slices that shift the tokens.
// None of them changes a row of scores, so the slices are taken of the layer's input, and the rest is left out.

#include <algorithm>
#include <ranges>

#include <ATen/core/Reduction.h>

#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>

namespace lockstep::exported {
namespace {

struct OutputLayer {
  Node* linear = nullptr;
  Operand bias;
  std::vector<Node*> slices;  // From the last to the first.
  std::vector<size_t> scores;
};

class LayerFinder {
 public:
  explicit LayerFinder(Graph& graph) : graph_(graph), producers_(graph.slots.size()) {
    for (Node& node : graph.nodes) {
      if (node.op && !node.pinned && node.outputs.size() == 1) producers_[node.outputs.front()] = &node;
      for (const Operand& input : node.inputs) input.list_slots(reads_);
    }
    for (const Operand& output : graph.outputs) output.list_slots(reads_);
  }

  std::optional<OutputLayer> behind(const Node& loss) const {
    const TensorInfo* scores = float_tensor(graph_, loss.inputs.front());
    if (scores == nullptr || scores->sizes.size() != 2 || !scores->sizes.back()) return std::nullopt;
    OutputLayer layer;
    for (Operand value = loss.inputs.front();;) {
      const TensorInfo* info = float_tensor(graph_, value);
      Node* node = info != nullptr ? producers_[value.slot] : nullptr;
      if (node == nullptr || info->sizes.back() != scores->sizes.back() || info->type != scores->type ||
          std::ranges::count(reads_, value.slot) != 1) {
        return std::nullopt;
      }
      if (layer.bias.source != Operand::Source::slot) layer.scores.push_back(value.slot);
      if (node->target == "aten.linear.default") return finish(std::move(layer), *node);
      if (!step_back(layer, *node, *info)) return std::nullopt;
      value = node->inputs.front();
    }
  }

 private:
  std::optional<OutputLayer> finish(OutputLayer layer, Node& linear) const {
    const TensorInfo* weight = float_tensor(graph_, linear.inputs[1]);
    if (weight == nullptr || weight->sizes.size() != 2) return std::nullopt;
    if (linear.inputs[2].source == Operand::Source::slot) {
      if (layer.bias.source == Operand::Source::slot || !is_bias(linear.inputs[2], weight->sizes.front()))
        return std::nullopt;
      layer.bias = linear.inputs[2];
    }
    layer.linear = &linear;
    return layer;
  }

  bool is_bias(const Operand& operand, std::optional<int64_t> classes) const {
    const TensorInfo* info = float_tensor(graph_, operand);
    return info != nullptr && info->sizes == std::vector{classes};
  }

  bool step_back(OutputLayer& layer, Node& node, const TensorInfo& result) const {
    const std::string& name = node.op->schema().name();
    if (name == "aten::slice" && !is_last_axis(node.inputs[1], result)) {
      layer.slices.push_back(&node);
      return true;
    }
    if (node.target == "aten.add.Tensor" && layer.bias.source != Operand::Source::slot) {
      layer.bias = node.inputs[1];
      return number_in(node.inputs[2]) == 1 && is_bias(layer.bias, result.sizes.back());
    }
    // A slice counts its axes in the shape that the layer gave.
    const bool reshapes = name == "aten::reshape" || name == "aten::flatten";
    return name == "aten::to" || name == "aten::contiguous" || (reshapes && layer.slices.empty());
  }

  const Graph& graph_;
  std::vector<Node*> producers_;
  std::vector<size_t> reads_;
};

bool is_plain_cross_entropy(const Graph& graph, const Node& node) {
  if (node.target != "aten.cross_entropy_loss.default" || node.pinned) return false;
  const std::optional<TensorInfo>& labels = graph.slots[node.argument("target")->slot];
  return labels && labels->type == at::kLong && node.argument("weight")->source != Operand::Source::slot &&
         number_in(*node.argument("label_smoothing")) == 0 &&
         number_in(*node.argument("reduction")) != at::Reduction::None;
}

}  // namespace

int64_t chunk_losses(Graph& graph, std::vector<size_t>& scores) {
  const LayerFinder finder(graph);
  int64_t count = 0;
  for (Node& node : graph.nodes) {
    const std::optional<OutputLayer> layer = is_plain_cross_entropy(graph, node) ? finder.behind(node) : std::nullopt;
    if (!layer) continue;
    Operand hidden = layer->linear->inputs.front();
    for (Node* slice : std::views::reverse(layer->slices)) {
      slice->inputs.front() = hidden;
      hidden = {.source = Operand::Source::slot, .slot = slice->outputs.front()};
      graph.slots[hidden.slot]->sizes.back().reset();
    }
    turn_into(node, "", nullptr,
              {hidden, layer->linear->inputs[1], layer->bias, *node.argument("target"), *node.argument("reduction"),
               *node.argument("ignore_index")});
    node.target = chunked_loss_target;
    scores.insert(scores.end(), layer->scores.begin(), layer->scores.end());
    ++count;
  }
  // What read those slices would now fail.
  if (count > 0) remove_dead_code(graph);
  return count;
}

}  // namespace lockstep::exported
