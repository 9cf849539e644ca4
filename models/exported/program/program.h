#pragma once

#include <lockstep/models/exported/graph/analysis.h>
#include <lockstep/models/exported/program/optimised_graph.h>
#include <lockstep/models/exported_facts.h>

namespace lockstep::exported {

/// A graph, with its inputs bound to weights, constants and the caller's tensors.
struct Program {
  struct Input {
    enum class Kind : uint8_t { parameter, buffer, constant, given, fixed };

    Kind kind = Kind::fixed;
    /// The weight's name; or for what the caller gives, all that is known of it.
    ExportedTensor spec;
    at::Tensor tensor;
    InputUse use;
    /// A decomposed graph returns a weight's new values, as this output, in place of writing them.
    std::optional<size_t> replaced_by;
  };
  struct Output {
    ExportedTensor spec;
    size_t index = 0;
    /// The graph's output with the labels of this one's cross-entropy. The next has the classes' weights, or nothing.
    std::optional<size_t> labels;
  };
  /// A trial writes to copies, and a probe also disturbs the parameters that are all zero.
  enum class Pass : uint8_t { real, trial, probe };

  Graph graph;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  ExportedOptions options;
  std::map<std::tuple<std::set<std::string>, std::string, bool>, std::shared_ptr<const OptimisedGraph>> optimised;

  /// Has the graph also return what each scalar output's cross-entropy divides by.
  void tap_cross_entropies();

  /// On the device of the weights, to which it moves the constants. `stops` is as in Execution.
  TensorMap run(const TensorMap& given, Pass pass, const ExportedRequest& request = {},
                std::vector<const Node*>* stops = nullptr);

  /// The graph with what the request leaves out taken out. Each is made once.
  std::shared_ptr<const OptimisedGraph> optimised_for(const ExportedRequest& request);
};

[[noreturn]] void refuse_changing_constant(const std::string& name);

}  // namespace lockstep::exported
