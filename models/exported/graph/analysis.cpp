#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include <ATen/core/Reduction.h>

#include <lockstep/models/exported/graph/analysis.h>

namespace lockstep::exported {
namespace {

// For each slot, the input of the outermost graph that it may be a view of.
using Roots = std::vector<std::optional<size_t>>;

bool is_set(const Operand* flag) { return flag != nullptr && (!flag->constant.isBool() || flag->constant.toBool()); }
bool is_cleared(const Operand* flag) { return flag != nullptr && !is_set(flag); }

std::optional<size_t> root_of(const Operand* operand, const Roots& roots) {
  return operand != nullptr && operand->source == Operand::Source::slot ? roots[operand->slot] : std::nullopt;
}

void trace_aten(const Node& node, Roots& roots, std::vector<InputUse>& uses) {
  const c10::FunctionSchema& schema = node.op->schema();
  const bool tracks = (is_set(node.argument("training")) || is_set(node.argument("use_input_stats"))) &&
                      !node.target.starts_with("aten._native_batch_norm_legit_functional");
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const c10::AliasInfo* alias = argument.alias_info();
    std::vector<size_t> slots;
    node.inputs[i].list_slots(slots);
    for (const size_t slot : slots) {
      if (!roots[slot]) continue;
      // The norms' schemas do not own up to changing their statistics.
      uses[*roots[slot]].written |=
          (alias != nullptr && alias->isWrite()) || (tracks && argument.name().starts_with("running_"));
      if (alias == nullptr) continue;
      for (const size_t output : node.outputs) roots[output] = roots[slot];
    }
  }
  const auto indices =
      node.target == "aten.embedding.default" ? root_of(node.argument("indices"), roots) : std::nullopt;
  if (const auto table = root_of(node.argument("weight"), roots); indices && table)
    uses[*indices].looked_up_in.push_back(*table);
}

Roots trace(const Graph& graph, const Roots& input_roots, std::vector<InputUse>& uses) {
  Roots roots(graph.slots.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) roots[graph.inputs[i]] = input_roots[i];
  for (const Node& node : graph.nodes) {
    if (node.op) trace_aten(node, roots, uses);
    for (const Graph& inner : node.graphs) {
      Roots passed;
      for (size_t i = node.settings; i < node.inputs.size(); ++i) passed.push_back(root_of(&node.inputs[i], roots));
      const Roots returned = trace(inner, passed, uses);
      for (size_t i = 0; i < std::min(returned.size(), node.outputs.size()); ++i) {
        if (returned[i]) roots[node.outputs[i]] = returned[i];
      }
    }
  }
  Roots returned;
  for (const Operand& output : graph.outputs) returned.push_back(root_of(&output, roots));
  return returned;
}

const Operand* dropout_rate(const Node& node) {
  const bool drops = node.target.find("dropout") != std::string::npos;
  return drops ? node.argument("p")
               : (node.argument("dropout_p") != nullptr ? node.argument("dropout_p") : node.argument("dropout"));
}

bool is_zero(const Operand* rate) {
  return rate != nullptr && rate->constant.isScalar() && rate->constant.toScalar().toDouble() == 0;
}

bool writes_argument(const Node& node, size_t index) {
  if (!node.op) {
    const auto writes = [&](const Graph& inner) {
      return last_writes(inner)[inner.inputs[index - node.settings]] >= 0;
    };
    return index >= node.settings && std::ranges::any_of(node.graphs, writes);
  }
  const c10::Argument& argument = node.op->schema().arguments()[index];
  return (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
         argument.name().starts_with("running_");
}

// The schemas of some operators do not own up to returning their argument.
bool may_return_argument(const Node& node, size_t index) {
  if (!node.op) return !node.graphs.empty();
  const std::string& name = node.op->schema().name();
  return node.op->schema().arguments()[index].alias_info() != nullptr || name.find("dropout") != std::string::npos ||
         name == "aten::type_as" || name == "aten::einsum" || name == "aten::_unsafe_view" ||
         name.starts_with("aten::unsafe_") || name.starts_with("aten::atleast_") || name == "aten::broadcast_tensors" ||
         name == "aten::meshgrid";
}

bool comes_from(const Node& node, std::string_view layers) {
  return node.module_class.starts_with(std::string("torch.nn.modules.").append(layers));
}

}  // namespace

std::vector<InputUse> uses_of_inputs(const Graph& graph) {
  std::vector<InputUse> uses(graph.inputs.size());
  Roots themselves;
  for (size_t i = 0; i < uses.size(); ++i) themselves.emplace_back(i);
  trace(graph, themselves, uses);

  std::vector<size_t> read;
  for (const Operand& output : graph.outputs) output.list_slots(read);
  for (const Node& node : graph.nodes) {
    if (node.target.starts_with("aten.sym_")) continue;
    for (const Operand& input : node.inputs) input.list_slots(read);
  }
  std::ranges::sort(read);
  for (size_t i = 0; i < uses.size(); ++i) uses[i].read = std::ranges::binary_search(read, graph.inputs[i]);
  return uses;
}

std::vector<int64_t> last_writes(const Graph& graph) {
  std::vector<size_t> parent(graph.slots.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t slot) {
    while (parent[slot] != slot) slot = parent[slot] = parent[parent[slot]];
    return slot;
  };
  std::vector<std::pair<size_t, int64_t>> writes;
  for (int64_t index = 0; const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      std::vector<size_t> slots;
      node.inputs[i].list_slots(slots);
      for (const size_t slot : slots) {
        if (writes_argument(node, i)) writes.emplace_back(slot, index);
        if (!graph.slots[slot] || !may_return_argument(node, i)) continue;
        for (const size_t output : node.outputs) parent[root(output)] = root(slot);
      }
    }
    ++index;
  }
  std::vector<int64_t> last(graph.slots.size(), -1);
  for (const auto& [slot, index] : writes) last[root(slot)] = index;
  for (size_t slot = 0; slot < last.size(); ++slot) last[slot] = last[root(slot)];
  return last;
}

void pin_nodes(Graph& graph) {
  const std::vector<int64_t> last = last_writes(graph);
  for (int64_t index = 0; Node& node : graph.nodes) {
    std::vector<size_t> slots = node.outputs;
    for (const Operand& input : node.inputs) input.list_slots(slots);
    node.pinned = std::ranges::any_of(slots, [&](size_t slot) { return last[slot] >= index; });
    ++index;
  }
}

bool is_attention(const Node& node) { return node.target == "aten.scaled_dot_product_attention.default"; }

bool is_training_batch_norm(const Node& node) {
  return node.target == "aten.batch_norm.default" && is_set(node.argument("training"));
}

bool is_cross_entropy(const Node& node) {
  return node.op && (node.target.starts_with("aten.cross_entropy_loss") || node.target.starts_with("aten.nll_loss"));
}

bool is_random(const Node& node) {
  return node.op && node.op->hasTag(at::Tag::nondeterministic_seeded) && !is_zero(dropout_rate(node)) &&
         !is_cleared(node.argument("train")) && !is_cleared(node.argument("training"));
}

const Node* only_mean_cross_entropy(const Graph& graph, const Operand& value) {
  std::vector<bool> needed(graph.slots.size());
  const auto need = [&](const Operand& operand) {
    std::vector<size_t> slots;
    operand.list_slots(slots);
    for (const size_t slot : slots) needed[slot] = true;
  };
  need(value);
  std::vector<const Node*> found;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](size_t slot) { return needed[slot]; })) continue;
    std::ranges::for_each(node.inputs, need);
    if (is_cross_entropy(node)) found.push_back(&node);
  }
  if (found.size() != 1 || !found.front()->argument("ignore_index")->constant.isInt()) return nullptr;
  return found.front()->argument("reduction")->constant == c10::IValue(int64_t{at::Reduction::Mean}) ? found.front()
                                                                                                     : nullptr;
}

ExportedTensor::Labels labels_of(const Graph& graph, const Node& cross_entropy) {
  using Labels = ExportedTensor::Labels;
  const std::set<std::string> reshaping{"aten::view",       "aten::reshape", "aten::flatten",
                                        "aten::contiguous", "aten::to",      "aten::squeeze"};
  if (cross_entropy.argument("weight")->source == Operand::Source::slot ||
      cross_entropy.argument("ignore_index")->constant.toInt() != -100) {
    return Labels::other;
  }
  Labels found = Labels::reshaped;
  size_t slot = cross_entropy.argument("target")->slot;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::count(node.outputs, slot) == 0) continue;
    const std::string name = node.op ? node.op->schema().name() : "";
    if (name == "aten::slice" || name == "aten::pad") {
      found = Labels::shifted;
    } else if (!reshaping.contains(name)) {
      return Labels::other;
    }
    slot = node.inputs.front().slot;
  }
  return found;
}

const Node* sign_of_evaluation_mode(const Graph& graph) {
  const Node* sign = nullptr;
  bool trains = false;
  for_each_node(graph, [&](const Node& node) {
    const bool normalises = node.target.find("batch_norm") != std::string::npos;
    const bool drops = dropout_rate(node) != nullptr && !is_zero(dropout_rate(node));
    const bool switched_off =
        normalises ? !is_set(node.argument("training")) : drops && is_cleared(node.argument("train"));
    if (switched_off && sign == nullptr) sign = &node;
    // Beside a layer that trains, one that does not was frozen on purpose.
    const bool has_statistics =
        node.argument("running_mean") != nullptr && node.argument("running_mean")->source == Operand::Source::slot;
    trains = trains || (!switched_off && (drops || (normalises && has_statistics)));
  });
  return trains ? nullptr : sign;
}

std::string switch_to_evaluation(Graph& graph) {
  // A batch norm counts its batches, and with a momentum nothing reads the count.
  std::erase_if(graph.nodes, [](const Node& node) {
    return comes_from(node, "batchnorm.") && node.target == "aten.add_.Tensor" &&
           std::ranges::count(node.spent, node.outputs.at(0)) > 0;
  });
  std::string left;
  for (Node& node : graph.nodes) {
    const auto set = [&](const char* name, c10::IValue value) {
      if (Operand* operand = node.argument(name)) *operand = {.constant = std::move(value)};
    };
    if (comes_from(node, "dropout.") || comes_from(node, "rnn.") || comes_from(node, "activation.MultiheadAttention")) {
      set("train", false);
      set("dropout_p", 0.0);
    }
    if (comes_from(node, "batchnorm.") && is_training_batch_norm(node) &&
        node.argument("running_mean")->source == Operand::Source::slot) {
      set("training", false);
    }
    if (is_random(node) && left.empty()) left = node.describe();
    for (Graph& inner : node.graphs) {
      if (std::string found = switch_to_evaluation(inner); left.empty()) left = std::move(found);
    }
  }
  return left;
}

}  // namespace lockstep::exported
