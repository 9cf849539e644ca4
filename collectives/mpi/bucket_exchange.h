#pragma once

#include <optional>
#include <vector>

#include <lockstep/collectives/common/backend.h>

namespace lockstep::detail {

/// Moves the slices of buckets between pools of ranks, so that a byte crosses once for each pool.
///
/// A pool is the ranks that read each other's buffers in place: a node's, or else each rank alone. In each pool one
/// rank is the agent for a slice: its owner if that is a member, and otherwise one that the slice's number picks. To
/// reduce, the agent adds up its pool's values and sends them to the owner, who adds the pools' sums in order. To
/// gather, the owner sends the slice to each pool's agent. Pools may differ in size, and no sum depends on timing.
class BucketExchange {
 public:
  /// With `node`, the pools are the nodes.
  BucketExchange(const MpiComm& all, std::optional<MpiComm> node, const std::vector<int>& node_of_rank);

  const std::optional<MpiComm>& node() const { return node_; }

  /// `places` has the start of the bucket in the buffer of each rank of this pool.
  void reduce_scatter(const Operation& operation, const std::vector<std::byte*>& places);
  void all_gather(const Operation& operation, const std::vector<std::byte*>& places);
  /// Returns once no rank of the pool has more to read or write in another's buffer.
  void meet() const;

 private:
  int agent(size_t pool, int slice) const;
  /// The slices of other pools that this rank is the agent for.
  std::vector<int> slices_in_care() const;

  const MpiComm& all_;
  std::optional<MpiComm> node_;
  std::vector<std::vector<int>> pools_;
  std::vector<size_t> pool_of_;
  std::vector<size_t> place_in_pool_;
  size_t own_pool_ = 0;
  std::vector<int> in_care_;
  at::Tensor scratch_;
};

}  // namespace lockstep::detail
