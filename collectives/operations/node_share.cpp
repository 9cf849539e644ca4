#include <algorithm>

#include <malloc.h>

#include <lockstep/collectives/node_share.h>
#include <lockstep/collectives/operations/remote_result.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/collectives/shm/shared_segment.h>

namespace lockstep::detail {
namespace {

template <class Sequence>
void broadcast_sequence(const MpiComm& node, Sequence& items) {
  size_t count = items.size();
  node.broadcast(std::as_writable_bytes(std::span(&count, 1)), 0);
  items.resize(count);
  node.broadcast(std::as_writable_bytes(std::span(items)), 0);
}

struct Place {
  std::vector<int64_t> sizes;
  at::ScalarType type = at::kByte;
  size_t offset = 0;
};

std::vector<Place> agree_places(const MpiComm& node, const std::vector<at::Tensor>& tensors, size_t& bytes) {
  constexpr size_t alignment = 64;
  std::vector<int64_t> words;
  for (const at::Tensor& tensor : tensors) {
    words.insert(words.end(), {static_cast<int64_t>(tensor.scalar_type()), tensor.dim()});
    words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  broadcast_sequence(node, words);
  std::vector<Place> places;
  for (auto word = words.begin(); word != words.end(); word += 2 + word[1]) {
    const Place& place = places.emplace_back(
        Place{.sizes = {word + 2, word + 2 + word[1]}, .type = static_cast<at::ScalarType>(word[0]), .offset = bytes});
    bytes += static_cast<size_t>(c10::multiply_integers(place.sizes)) * c10::elementSize(place.type);
    bytes += alignment - (bytes % alignment);
  }
  return places;
}

void share_tensors(World& world, std::vector<at::Tensor>& tensors) {
  const MpiComm& node = world.node_ranks();
  size_t bytes = 0;
  const std::vector<Place> places = agree_places(node, tensors, bytes);
  tensors.resize(places.size());
  std::shared_ptr<SharedSegment> segment;
  try {
    segment = std::make_shared<SharedSegment>(node, bytes, 1);
  } catch (const NoSharedMemory& reason) {
    if (world.is_local_main())
      log(Level::warning, concat(reason.what(), ", so each rank keeps a copy of the data and of frozen weights."));
  }
  for (size_t i = 0; i < places.size(); ++i) {
    const auto& [sizes, type, offset] = places[i];
    if (segment) {
      const at::Tensor shared = at::from_blob(segment->part(0) + offset, sizes, [segment](void*) {}, type);
      if (world.is_local_main()) shared.copy_(tensors[i]);
      tensors[i] = shared;
    } else {
      tensors[i] = world.is_local_main() ? tensors[i].contiguous() : at::empty(sizes, type);
      node.broadcast({static_cast<std::byte*>(tensors[i].data_ptr()), tensors[i].nbytes()}, 0);
    }
  }
  node.barrier();
}

// A fault that not all nodes share, such as a file that one cannot see, is named with its host.
void require_success_on_every_node(const World& world, const std::vector<std::string>& outcomes) {
  for (size_t rank = 0; rank < outcomes.size(); ++rank) {
    if (is_success(outcomes[rank])) continue;
    const bool on_all = std::ranges::count(outcomes, outcomes[rank]) == world.nodes();
    result_of(concat(on_all ? "" : concat("on ", world.hosts()[rank], ": "), outcomes[rank]));
  }
}

}  // namespace

NodeShare share_on_node(World& world, const std::function<NodeShare()>& make) {
  NodeShare share;
  const std::string outcome = outcome_of([&] {
    if (world.is_local_main()) share = make();
    return "";
  });
  require_success_on_every_node(world, gather_bytes(world, outcome));
  if (world.local_size() > 1) {
    broadcast_sequence(world.node_ranks(), share.description);
    share_tensors(world, share.tensors);
  }
  malloc_trim(0);  // The allocator is told to keep what is freed, which suits training but not the remains of parsing.
  return share;
}

}  // namespace lockstep::detail
