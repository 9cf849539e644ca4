#pragma once

#include <map>

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/models/exported_options.h>

namespace lockstep::exported {

/// A graph after the passes.
struct OptimisedGraph {
  OptimisedGraph(Graph exported, const ExportedOptions& options);

  Graph graph;
  /// How often each pass applied.
  std::map<std::string, int64_t> counts;
  /// The slots of the scores that a chunked loss has done away with.
  std::vector<size_t> chunked_scores;
  bool streams_scores = false;
  bool has_dropout = false;
  int64_t checkpoints = 0;

  bool applies(const std::string& pass) const { return counts.contains(pass) && counts.at(pass) > 0; }
};

/// Gives the graph one more input, of labels, and one more output: their mean cross-entropy with the `scores`.
void append_cross_entropy(Graph& graph, const Operand& scores);

}  // namespace lockstep::exported
