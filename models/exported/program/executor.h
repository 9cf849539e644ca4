#pragma once

#include <lockstep/models/exported/graph/graph.h>

namespace lockstep::exported {

/// Calls the graph's nodes in order, with autograd as the caller has it, and drops each value after its last use.
std::vector<c10::IValue> execute(const Graph& graph, std::vector<c10::IValue> arguments, c10::Device device);

}  // namespace lockstep::exported
