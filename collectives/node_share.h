#pragma once

#include <functional>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/world.h>

namespace lockstep::detail {

struct NodeShare {
  std::string description;
  /// On the CPU, and not to be written to.
  std::vector<at::Tensor> tensors;
};

/// Runs `make` on each node's first rank, and gives the node's ranks one copy of its tensors between them. An error
/// on any node is thrown on all ranks. Collective.
NodeShare share_on_node(World& world, const std::function<NodeShare()>& make);

}  // namespace lockstep::detail
