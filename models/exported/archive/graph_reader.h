#pragma once

#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/models/exported/graph/graph.h>

namespace lockstep::exported {

/// Resolves every operator. One that cannot be run is left out, with a message in `unsupported`.
Graph read_graph(const Json& graph, const Retyping& retype, std::vector<std::string>& unsupported);

}  // namespace lockstep::exported
