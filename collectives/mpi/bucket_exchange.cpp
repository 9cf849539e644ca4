#include <algorithm>

#include <lockstep/collectives/common/parts.h>
#include <lockstep/collectives/common/reduce_kernel.h>
#include <lockstep/collectives/mpi/bucket_exchange.h>
#include <lockstep/runtime/timeline.h>

// Sends are always posted before receives. A long message waits for its receiver's go-ahead, which over TCP shares a
// socket with that rank's own data. Given in the other order it can queue behind that data, and the two directions take
// turns.
namespace lockstep::detail {

BucketExchange::BucketExchange(const MpiComm& all, std::optional<MpiComm> node, const std::vector<int>& node_of_rank)
    : all_(all), node_(std::move(node)) {
  for (int rank = 0; rank < all.size(); ++rank) {
    const auto pool = static_cast<size_t>(node_ ? node_of_rank[static_cast<size_t>(rank)] : rank);
    pools_.resize(std::max(pools_.size(), pool + 1));
    pool_of_.push_back(pool);
    place_in_pool_.push_back(pools_[pool].size());
    pools_[pool].push_back(rank);
  }
  own_pool_ = pool_of_[static_cast<size_t>(all.rank())];
  in_care_ = slices_in_care();
}

int BucketExchange::agent(size_t pool, int slice) const {
  const auto owner = static_cast<size_t>(slice);
  // With equal pools, a rank then talks only to its counterparts.
  const size_t turn = (pool_of_[owner] * pools_[pool_of_[owner]].size()) + place_in_pool_[owner];
  return pool_of_[owner] == pool ? slice : pools_[pool][turn % pools_[pool].size()];
}

// Ranks start at different peers, so that no link serves all at once.
std::vector<int> BucketExchange::slices_in_care() const {
  std::vector<int> slices;
  for (int distance = 1; distance < all_.size(); ++distance) {
    const int slice = (all_.rank() + distance) % all_.size();
    if (agent(own_pool_, slice) == all_.rank()) slices.push_back(slice);
  }
  return slices;
}

void BucketExchange::meet() const {
  if (node_) node_->barrier();
}

void BucketExchange::reduce_scatter(const Operation& operation, const std::vector<std::byte*>& places) {
  const Traced traced("reduce-scatter");
  const at::ScalarType type = operation.input.scalar_type();
  const auto count = static_cast<size_t>(operation.output.numel());
  const size_t bytes = operation.output.nbytes();
  const bool narrow = operation.wire == Wire::bf16;
  const size_t wire_bytes = narrow ? bytes / 2 : bytes;
  // A slot for what each other pool sends, one for each slice in this rank's care, and one to add in.
  const auto needed = static_cast<int64_t>((pools_.size() + in_care_.size()) * bytes);
  if (!scratch_.defined() || scratch_.numel() < needed) scratch_ = large_zeros(needed, at::kByte);
  const auto slot = [&](size_t index) { return static_cast<std::byte*>(scratch_.data_ptr()) + (index * bytes); };
  const auto pooled = [&](int slice, std::byte* room) -> const std::byte* {
    std::vector<const std::byte*> sources;
    for (const std::byte* place : places) sources.push_back(place + (static_cast<size_t>(slice) * bytes));
    if (sources.size() == 1) return sources.front();
    reduce_into(room, sources, count, type, Reduce::sum);
    return room;
  };

  Transfers transfers(all_);
  meet();
  for (size_t i = 0; i < in_care_.size(); ++i) {
    std::byte* outbox = slot(pools_.size() + i);
    const std::byte* sum = pooled(in_care_[i], narrow ? slot(own_pool_) : outbox);
    if (narrow) round_to_bf16(outbox, sum, count);
    transfers.send(in_care_[i], narrow ? outbox : sum, wire_bytes);
  }
  std::vector<const std::byte*> sums;
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    sums.push_back(slot(pool));
    if (pool != own_pool_) transfers.receive(agent(pool, all_.rank()), slot(pool), wire_bytes);
  }
  sums[own_pool_] = pooled(all_.rank(), slot(own_pool_));
  transfers.wait();
  if (narrow) {
    add_bf16_to_fp32(operation.out(), sums, own_pool_, count);
  } else {
    reduce_into(operation.out(), sums, count, type, Reduce::sum);
  }
}

void BucketExchange::all_gather(const Operation& operation, const std::vector<std::byte*>& places) {
  const Traced traced("all-gather");
  const size_t bytes = operation.input.nbytes();
  const auto offset = [bytes](int slice) { return static_cast<size_t>(slice) * bytes; };
  Transfers transfers(all_);

  for (size_t distance = 1; distance < pools_.size(); ++distance) {
    transfers.send(agent((own_pool_ + distance) % pools_.size(), all_.rank()), operation.in(), bytes);
  }
  for (const int slice : in_care_) transfers.receive(slice, operation.out() + offset(slice), bytes);
  transfers.wait();
  if (places.front() == places.back()) return;  // One copy serves the pool.
  meet();
  for (int slice = 0; slice < all_.size(); ++slice) {
    const std::byte* holder = places[place_in_pool_[static_cast<size_t>(agent(own_pool_, slice))]];
    copy_bytes(operation.out() + offset(slice), holder + offset(slice), bytes);
  }
}

}  // namespace lockstep::detail
