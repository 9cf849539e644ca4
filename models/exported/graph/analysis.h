#pragma once

#include <functional>

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/models/exported_facts.h>

// What can be told about a graph without running it.
namespace lockstep::exported {

/// What a graph does with one of its inputs, or with views of it.
struct InputUse {
  /// More than its sizes.
  bool read = false;
  /// It errs towards true: an operator that may return its argument is taken to.
  bool written = false;
  /// It holds the indices of embeddings whose weights are those other inputs.
  std::vector<size_t> looked_up_in;
};

std::vector<InputUse> uses_of_inputs(const Graph& graph);

/// For each slot, the index of the last node that may write to its memory, through any view; -1 if there is none.
std::vector<int64_t> last_writes(const Graph& graph);

/// Sets `pinned` on the graph's own nodes.
void pin_nodes(Graph& graph);

bool is_attention(const Node& node);
bool is_training_batch_norm(const Node& node);
bool is_cross_entropy(const Node& node);
bool is_random(const Node& node);

/// The cross-entropy that `value` comes from, if there is just one and it takes a mean; or null.
const Node* only_mean_cross_entropy(const Graph& graph, const Operand& value);

ExportedTensor::Labels labels_of(const Graph& graph, const Node& cross_entropy);

/// A node that shows that the graph was exported in evaluation mode, or null.
const Node* sign_of_evaluation_mode(const Graph& graph);

/// Switches off the dropout and the batch statistics of PyTorch's own layers, for which that is all that evaluation
/// mode means. Returns a description of something random that is left, or nothing.
std::string switch_to_evaluation(Graph& graph);

}  // namespace lockstep::exported
