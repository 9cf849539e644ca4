#include <lockstep/collectives/shm/shared_buffers.h>

namespace lockstep::detail {

at::Tensor SharedBuffers::allocate(const MpiComm& node, int64_t elements, const at::TensorOptions& options,
                                   Copies copies) {
  const size_t bytes = static_cast<size_t>(elements) * options.dtype().itemsize();
  auto segment = std::make_shared<SharedSegment>(node, bytes, copies == Copies::per_node ? 1 : node.size());
  std::erase_if(segments_, [](const auto& each) { return each.expired(); });
  segments_.push_back(segment);
  return at::from_blob(segment->part(node.rank()), {elements}, [segment](void* /*data*/) {}, options);
}

std::vector<std::byte*> SharedBuffers::on_each_rank(const MpiComm& node, std::byte* mine) const {
  for (const auto& each : segments_) {
    const auto segment = each.lock();
    if (!segment || !segment->contains(mine)) continue;
    std::vector<std::byte*> places;
    for (int rank = 0; rank < node.size(); ++rank)
      places.push_back(segment->part(rank) + (mine - segment->part(node.rank())));
    return places;
  }
  throw Error("start_reduce_scatter and start_all_gather need a buffer from this communicator's allocate()");
}

}  // namespace lockstep::detail
