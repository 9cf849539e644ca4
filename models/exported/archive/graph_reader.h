#pragma once

#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/models/exported/graph/graph.h>

namespace lockstep::exported {

/// The companion's operator for lockstep.all_gather.
inline constexpr std::string_view all_gather_target = "lockstep.all_gather.default";

/// Resolves every operator. One that cannot be run is left out, with a message in `unsupported`.
Graph read_graph(const Json& graph, const Retyping& retype, std::vector<std::string>& unsupported);

}  // namespace lockstep::exported
