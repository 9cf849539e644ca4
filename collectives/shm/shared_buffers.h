#pragma once

#include <memory>
#include <vector>

#include <lockstep/collectives/reduce.h>
#include <lockstep/collectives/shm/shared_segment.h>
#include <lockstep/runtime/tensor.h>

namespace lockstep::detail {

/// Buffers that all ranks of a node map, and so can read where they lie.
class SharedBuffers {
 public:
  /// Collective on the node. Throws NoSharedMemory on all its ranks if there is too little.
  at::Tensor allocate(const MpiComm& node, int64_t elements, const at::TensorOptions& options, Copies copies);
  /// The same place in the buffer of each rank of the node.
  std::vector<std::byte*> on_each_rank(const MpiComm& node, std::byte* mine) const;

 private:
  std::vector<std::weak_ptr<SharedSegment>> segments_;
};

}  // namespace lockstep::detail
