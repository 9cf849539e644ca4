#pragma once

#include <lockstep/trainers/parameters/weight_store.h>
#include <lockstep/trainers/sharding/block_cache.h>
#include <lockstep/trainers/sharding/blocks.h>
#include <lockstep/trainers/trainer_options.h>

// Parameters of which each rank holds only slices, as in ZeRO-3.
//
// Work goes in rounds, in each of which a rank makes one pass or none. A rank that lacks a block calls a meeting: a
// small allreduce in which all ranks say what they want and which gradients they have. Then all gather what any wants,
// and reduce the gradients that all have. A rank that is through attends meetings until all are. So no order has to be
// known beforehand, and ranks may be idle, skip backward or take other branches.
namespace lockstep::detail {

/// The gradients' part in a meeting.
class BlockReducer {
 public:
  virtual ~BlockReducer() = default;

  /// One vote for each trained block. The highest of the ranks' votes counts.
  virtual void vote(std::span<uint8_t> votes, bool is_through) const = 0;
  /// All that was started is now complete.
  virtual void take_in() = 0;
  virtual void start_reducing(std::span<const uint8_t> votes) = 0;
};

class ShardedWeights {
 public:
  /// Leaves the parameters hollow. Each rank reads its slices of unread ones, and takes those of others from rank 0.
  /// Collective.
  ShardedWeights(World& world, const Weights& weights, const TrainerOptions& options);
  /// The parameters keep their slices, so they can still be saved and loaded.
  ~ShardedWeights();
  ShardedWeights(const ShardedWeights&) = delete;
  ShardedWeights& operator=(const ShardedWeights&) = delete;

  /// Null unless these parameters are sharded.
  static ShardedWeights* of(const Weights& weights);

  /// Gives these blocks their values, until the next meeting.
  void fetch(std::span<const size_t> storages);
  /// A weight of `storage` as autocast would cast it, on its narrow storage.
  at::Tensor cast(const at::Tensor& weight, const BlockStorage& storage);
  void meet() { meet(/*is_through=*/false, /*has_more=*/false); }
  /// Attends until all ranks are through. Returns whether any `has_more` passes to make. Collective.
  bool end_round(bool has_more = false);

  BlockReducer* reducer = nullptr;

  /// The ranks among which the weights are split.
  Communicator& group() { return group_; }
  bool spans_world() const { return group_.size() == world_.size(); }
  bool is_replica() const { return !spans_world() && world_.node() != world_.node_of_rank().front(); }
  int64_t block_bytes() const { return block_bytes_; }
  const std::vector<Block>& trained_blocks() const { return trained_; }
  /// This rank's slices of them, end to end.
  const at::Tensor& trained_slices() const { return trained_slices_; }

 private:
  struct Outcome {
    bool all_are_through = false;
    bool any_has_more = false;
  };

  at::Tensor shard(const std::vector<Block>& blocks, const std::vector<Parameter>& parameters, Precision precision);
  void read_slice(const at::Tensor& source, const at::Tensor& sharded);
  Outcome meet(bool is_through, bool has_more);

  World& world_;
  Communicator group_;
  Communicator meetings_;
  int64_t block_bytes_;
  std::vector<Block> trained_;
  at::Tensor trained_slices_;
  std::vector<c10::intrusive_ptr<BlockStorage>> storages_;
  std::optional<BlockCache> cache_;
  std::vector<uint8_t> own_votes_;
  std::map<const void*, at::Tensor> casts_;
};

/// The optimizer's view of them: a buffer that holds this rank's slices alone, with a bucket for each block.
class WeightSlices final : public WeightStore {
 public:
  WeightSlices(ShardedWeights& sharded, const std::vector<Parameter>& trained);

  std::vector<at::Tensor> tensors_of(const at::Tensor& shard) const override;
};

}  // namespace lockstep::detail
