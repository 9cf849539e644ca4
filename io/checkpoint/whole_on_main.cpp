#include <algorithm>

#include <c10/util/ScopeExit.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/mpi.h>

namespace lockstep::detail {
namespace {

struct Span {
  int64_t offset = 0;
  int64_t count = 0;
};

// Rank 0 says which elements, and only it gets them.
at::Tensor collect_on_main(World& world, const at::Tensor& tensor, Span wanted) {
  wanted = broadcast_object(world, wanted);
  const at::Tensor sharded = tensor.detach().view(-1).narrow(0, wanted.offset, wanted.count);
  const Piece mine = own_piece(sharded);
  const at::Tensor values = is_replica(sharded) ? at::empty({0}, sharded.scalar_type()) : mine.values.cpu();
  const std::vector<Span> spans = gather_objects(world, Span{.offset = mine.offset, .count = values.numel()});
  at::Tensor whole = at::empty({world.is_main() ? sharded.numel() : 0}, sharded.scalar_type());
  const InCollective activity("collecting a weight");
  Transfers transfers(world.all_ranks());
  if (world.is_main()) {
    whole.narrow(0, mine.offset, values.numel()).copy_(values);
    for (size_t rank = 1; rank < spans.size(); ++rank) {
      const at::Tensor place = whole.narrow(0, spans[rank].offset, spans[rank].count);
      transfers.receive(static_cast<int>(rank), place.data_ptr(), place.nbytes());
    }
  } else {
    transfers.send(0, values.const_data_ptr(), values.nbytes());
  }
  transfers.wait();
  return whole;
}

}  // namespace

std::string on_main_with_whole(World& world, const TensorMap& tensors,
                               const std::function<std::string(const TensorMap&)>& work) {
  if (std::ranges::none_of(tensors, [](const auto& entry) { return is_sharded(entry.second); }))
    return on_main(world, [&] { return work(tensors); });
  // Rank 0 names each tensor that it wants, and at last none.
  while (!world.is_main()) {
    const std::string wanted = broadcast_bytes(world, "");
    if (wanted.empty()) break;
    collect_on_main(world, tensors.at(wanted), {});
  }
  return on_main(world, [&] {
    const auto dismiss = c10::make_scope_exit([&] { broadcast_bytes(world, ""); });
    TensorMap whole = tensors;
    for (auto& [name, tensor] : whole) {
      if (!is_sharded(tensor)) continue;
      const auto read = [&world, wanted = name, sharded = tensor](int64_t begin, int64_t count) {
        broadcast_bytes(world, wanted);
        return collect_on_main(world, sharded, {.offset = begin, .count = count});
      };
      constexpr int64_t piece_length = 1 << 20;
      tensor = unread_tensor(tensor.sizes(), tensor.scalar_type(), read, piece_length);
    }
    return work(whole);
  });
}

}  // namespace lockstep::detail
