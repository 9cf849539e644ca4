#pragma once

#include <lockstep/io/features/targets.h>

// Samples that are graphs: each field has rows for a graph's nodes, for its edges, or for the graph itself.
namespace lockstep::detail {

std::unique_ptr<Inputs> graph_inputs(InputSource source);
/// The `inputs` are those of `graph_inputs`.
std::unique_ptr<Targets> graph_targets(const InputSource& source, const Inputs& inputs);

}  // namespace lockstep::detail
