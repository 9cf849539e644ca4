#include <algorithm>

#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/operations/remote_result.h>
#include <lockstep/collectives/ranks.h>

namespace lockstep {
namespace {

at::Tensor view_of(std::string& bytes) { return at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte); }

}  // namespace

double reduce(World& world, double value, Reduce how) {
  reduce(world, {&value, 1}, how);
  return value;
}

void reduce(World& world, std::span<double> values, Reduce how) {
  host_communicator(world).allreduce(at::from_blob(values.data(), {std::ssize(values)}, at::kDouble), how);
}

std::vector<std::string> gather_bytes(World& world, const std::string& mine, std::optional<int> root) {
  Communicator& communicator = host_communicator(world);
  const auto ranks = static_cast<size_t>(world.size());
  std::vector<int64_t> lengths(ranks);
  communicator.all_gather(at::tensor(int64_t{std::ssize(mine)}),
                          at::from_blob(lengths.data(), {world.size()}, at::kLong));

  const auto longest = static_cast<size_t>(std::ranges::max(lengths));
  const bool receives = !root || *root == world.rank();
  std::string padded = mine;
  padded.resize(longest);
  std::string joined(receives ? longest * ranks : 0, '\0');
  if (root) {
    communicator.gather(view_of(padded), view_of(joined), *root);
  } else {
    communicator.all_gather(view_of(padded), view_of(joined));
  }

  std::vector<std::string> all;
  for (size_t rank = 0; receives && rank < ranks; ++rank) {
    all.push_back(joined.substr(rank * longest, static_cast<size_t>(lengths[rank])));
  }
  return all;
}

std::string broadcast_bytes(World& world, std::string bytes, int root) {
  Communicator& communicator = host_communicator(world);
  int64_t length = std::ssize(bytes);
  communicator.broadcast(at::from_blob(&length, {1}, at::kLong), root);
  bytes.resize(static_cast<size_t>(length));
  communicator.broadcast(view_of(bytes), root);
  return bytes;
}

std::string on_main(World& world, const std::function<std::string()>& work) {
  return detail::result_of(broadcast_bytes(world, world.is_main() ? detail::outcome_of(work) : ""));
}

void agree_flags(World& world) {
  auto votes = World::flags().cast_votes();
  reduce(world, votes);
  World::flags().count_votes(votes);
}

bool check_trigger(World& world) {
  agree_flags(world);
  return World::flags().take(Flag::trigger);
}

}  // namespace lockstep
