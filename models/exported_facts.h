#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// An input or an output of an exported graph.
struct ExportedTensor {
  /// The sizes that a dimension may have.
  struct Size {
    int64_t least = 0;
    std::optional<int64_t> most;

    bool is_fixed() const { return most == least; }
    /// "8", "1 to 512" or "any".
    std::string describe() const;
    bool admits(int64_t size) const { return size >= least && size <= most.value_or(size); }
  };

  std::string name;
  at::ScalarType type = at::kFloat;
  std::vector<Size> sizes;
  /// For token ids: the rows of the embedding that they are looked up in.
  std::optional<int64_t> vocabulary;
  /// For a scalar output that comes from one mean cross-entropy: the label which that ignores.
  std::optional<int64_t> ignore_index;
  /// That cross-entropy has no class weights, ignores -100, and takes an input's labels only reshaped, or also shifted.
  enum class Labels : uint8_t { other, reshaped, shifted };
  Labels labels = Labels::other;
  /// Of a model of graphs: it has a row for each node; and it is an input that only the loss needs.
  bool has_node_rows = false;
  bool is_target = false;

  /// "int64 [any, 1 to 512]".
  std::string describe() const;
};

/// What an archive holds.
struct ExportedFacts {
  std::string versions;
  std::vector<ExportedTensor> inputs;
  /// Those with no name are called `output_0`, `output_1` and so on.
  std::vector<ExportedTensor> outputs;
  /// Arguments that were no tensors, and so are fixed in the graph, as "name = value".
  std::vector<std::string> fixed_arguments;
  int64_t parameters = 0;
  /// The id that its configuration pads with.
  std::optional<int64_t> pad_token;
  /// Its configuration's names for the classes, in the order of its scores.
  std::vector<std::string> class_names;
  /// What `lockstep prepare` knows its job by; empty for other archives.
  std::string job;
  /// The names of each weight that has several.
  std::vector<std::vector<std::string>> ties;
  /// The weights that are complex. Each is held as real numbers, with a last dimension for its two parts.
  std::set<std::string> complex_weights;
  /// Those that were exported besides forward.
  std::vector<std::string> methods;
  /// Each says why the model cannot be run at all.
  std::vector<std::string> unsupported;
  /// Empty if the model can be trained, or evaluated; otherwise why not, and what to do.
  std::string cannot_train;
  std::string cannot_evaluate;
  /// It has a graph for evaluation, and was compared with eager mode when it was exported.
  bool from_companion = false;
  /// Its inputs are the fields of graphs, joined as in PyTorch Geometric.
  bool takes_graphs = false;
  bool gathers_rows = false;
  bool writes_parameters = false;
  /// Training changes a buffer that is no batch norm's.
  bool writes_buffers = false;
  bool has_cross_entropy = false;
  bool evaluation_is_random = false;
  bool has_batch_norm = false;
  bool had_sync_batch_norm = false;
  /// Of the graph and the weights.
  std::string digest;
  /// Of the graphs and their constants alone.
  std::string graph_digest;
};

/// For an output with an `ignore_index`, forward also returns what its mean divides by, under this name.
inline std::string divisor_of(const std::string& output) { return output + "/divisor"; }

}  // namespace lockstep
