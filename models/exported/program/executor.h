#pragma once

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/trainers/loss.h>

namespace lockstep::exported {

struct Execution {
  c10::Device device = c10::kCPU;
  /// For dropout: one for each sample. Without them it draws from PyTorch's generator.
  std::vector<uint64_t> sample_seeds;
  bool drops_plain_masks = false;
  /// Computes only the rows that the outputs need. On a GPU, whole numbers that come from inputs on the CPU are then
  /// worked out there, so that finding those rows does not wait for the device.
  bool skips_rows = false;
  bool checkpoints = false;
  ScoreSink score_sink;
  /// Keeps the graph alive for a backward pass that runs parts of it again.
  std::shared_ptr<const void> owner;
  /// If not null, it gets the nodes that needed all rows.
  std::vector<const Node*>* stops = nullptr;
};

/// Calls the graph's nodes in order, with autograd as the caller has it, and drops each value after its last use.
Values execute(const Graph& graph, Values arguments, const Execution& how);

}  // namespace lockstep::exported
