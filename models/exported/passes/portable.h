#pragma once

#include <lockstep/models/exported/graph/graph.h>

namespace lockstep::exported {

/// Frees a graph from the device, the types and the memory layouts of its export.
///
/// Every graph gets this, and a run's identity is a hash of the result. So it must never change what it does; any other
/// pass comes after that hash.
void make_portable(Graph& graph);

}  // namespace lockstep::exported
