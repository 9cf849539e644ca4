// As a rule autograd keeps an operator's inputs. Views and casts stand for what they are taken of.

#include <algorithm>
#include <numeric>
#include <set>

#include <lockstep/models/exported/model/size_estimate.h>
#include <lockstep/models/exported/passes/passes.h>

namespace lockstep::exported {
namespace {

std::string name_of(const Node& node) { return node.op ? node.op->schema().name() : node.target; }

bool passes_memory_on(const Node& node) {
  static const std::set<std::string> names{"aten::reshape", "aten::flatten", "aten::unflatten", "aten::to",
                                           "aten::contiguous"};
  // What is expanded is soon copied, as the keys of grouped queries are.
  return (node.only_takes_view() && name_of(node) != "aten::expand") || names.contains(name_of(node));
}

bool keeps_inputs(const Node& node) {
  static const std::set<std::string> names{"aten::add",     "aten::sub",       "aten::neg",    "aten::cat",
                                           "aten::dropout", "aten::embedding", "aten::expand", "lockstep.embedding"};
  return !passes_memory_on(node) && !names.contains(name_of(node));
}

class Tally {
 public:
  Tally(const Graph& graph, double length, bool has_sequences)
      : graph_(graph), length_(length), has_sequences_(has_sequences), origin_(graph.slots.size()) {
    std::iota(origin_.begin(), origin_.end(), 0);
  }

  // By the numbered module that holds them.
  std::map<std::string, double> run() {
    std::map<std::string, double> kept;
    for (const Node& node : graph_.nodes) {
      std::vector<size_t> slots;
      for (const Operand& input : node.inputs) input.list_slots(slots);
      for (const size_t output : node.outputs) {
        if (passes_memory_on(node) && !slots.empty()) origin_[output] = origin_[slots.front()];
      }
      for (const size_t slot : slots) {
        if (keeps_inputs(node) && counted_.insert(origin_[slot]).second) kept[node.block] += size_of(origin_[slot]);
      }
      kept[node.block] += inner_values(node);
    }
    return kept;
  }

 private:
  // A single free axis is taken to be batch and length, flattened.
  double size_of(size_t slot) const {
    const std::optional<TensorInfo>& info = graph_.slots[slot];
    const auto free = info ? std::ranges::count(info->sizes, std::optional<int64_t>()) : 0;
    if (free == 0 || !at::isFloatingType(info->type)) return 0;
    double size = std::pow(length_, free == 1 && has_sequences_ ? 1 : free - 1);
    for (const std::optional<int64_t>& each : info->sizes) size *= static_cast<double>(each.value_or(1));
    return size;
  }

  double inner_values(const Node& node) const {
    // The softmax, and its gradient.
    if (is_cross_entropy(node)) return 2 * size_of(node.inputs.front().slot);
    if (!is_attention(node)) return 0;
    // Its result, which the next layer has as a copy in another order.
    if (!is_random(node)) return size_of(node.outputs.front());
    // With dropout, the weights before and after it.
    const std::optional<TensorInfo>& query = graph_.slots[node.inputs.front().slot];
    return query && query->sizes.size() == 4 ? 2 * static_cast<double>(query->sizes[1].value_or(1)) * length_ * length_
                                             : 0;
  }

  const Graph& graph_;
  double length_;
  bool has_sequences_;
  std::vector<size_t> origin_;
  std::set<size_t> counted_;
};

}  // namespace

ModelSize estimate_size(Program& program, const ExportedRequest& request, int64_t length) {
  ModelSize size;
  std::set<const void*> seen;
  for (const Program::Input& input : program.inputs) {
    if (input.kind != Program::Input::Kind::parameter || !seen.insert(input.tensor.unsafeGetTensorImpl()).second)
      continue;
    const auto elements = static_cast<double>(input.tensor.numel());
    input.tensor.requires_grad() ? size.parameters += elements
                                 : size.frozen_bytes += static_cast<double>(input.tensor.nbytes());
    size.largest_parameter = std::max(size.largest_parameter, elements);
  }

  const bool has_sequences = std::ranges::any_of(program.inputs, [](const Program::Input& input) {
    return input.kind == Program::Input::Kind::given && input.spec.sizes.size() > 1 && !input.spec.sizes[1].is_fixed();
  });
  const std::shared_ptr<const OptimisedGraph> optimised = program.optimised_for(request);
  for (const size_t slot : optimised->chunked_scores) {
    const std::optional<TensorInfo>& scores = optimised->graph.slots[slot];
    if (scores) size.chunked_scores = static_cast<double>(length * scores->sizes.back().value_or(1));
  }
  double outside = 0;
  double in_blocks = 0;
  double largest_block = 0;
  for (const auto& [block, values] : Tally(optimised->graph, static_cast<double>(length), has_sequences).run()) {
    (block.empty() ? outside : in_blocks) += values;
    if (!block.empty()) largest_block = std::max(largest_block, values);
  }
  // Backward takes about as much as one block. Of one that runs again only the input stays, which is about a twelfth of
  // a transformer's layer.
  const double recomputed = outside + (in_blocks / 12) + (2 * largest_block);
  size.activations = optimised->checkpoints > 0 ? recomputed : outside + in_blocks + largest_block;
  if (recomputed < size.activations) size.recomputed_activations = recomputed;
  return size;
}

}  // namespace lockstep::exported
