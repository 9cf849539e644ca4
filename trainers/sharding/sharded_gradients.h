#pragma once

#include <lockstep/trainers/gradients/gradient_exchange.h>
#include <lockstep/trainers/sharding/sharded_weights.h>

namespace lockstep::detail {

/// A block's gradient has memory from its first value until all ranks have all of it. It is then reduce-scattered,
/// and each rank adds its slice to those of earlier rounds. A large matrix whose shares can all wait, as an
/// embedding's can, is instead computed piece by piece as it is sent.
class ShardedGradients final : public GradientSink, public GradientExchange, private BlockReducer {
 public:
  /// With `reproducible`, `all` must add in rank order.
  ShardedGradients(World& world, Communicator& all, ShardedWeights& sharded, const WeightSlices& weights,
                   const OptimizerOptions& options);
  ~ShardedGradients() override;

  bool overlaps_backward() const override { return true; }
  void add_pass(const MicroBatch& micro) override;
  void finish() override;
  std::optional<double> sum_of_squares() const override;

 private:
  enum Vote : uint8_t { none, complete, awaited };
  struct State {
    at::Tensor whole;
    bool has_sum = false;
  };
  /// Part of this rank's slice of a block's sum, on its way.
  struct Chunk {
    at::Tensor sum;
    bool adds = false;
  };

  void make_room(size_t parameter) override;
  void after_arrival(size_t parameter) override;
  void vote(std::span<uint8_t> votes, bool is_through) const override;
  void take_in() override;
  void start_reducing(std::span<const uint8_t> votes) override;

  int64_t longest_chunk() const { return staging_.numel() / group_.size(); }
  bool goes_in_pieces(size_t block) const;
  bool has_gradient(size_t block) const;
  at::Tensor take_whole(size_t block);
  void write_piece(size_t parameter, int64_t begin, const at::Tensor& piece) const;
  at::Tensor staged(const Chunk& chunk) const;
  void reduce_in_order(const Chunk& chunk);
  void sum_over_nodes();

  World& world_;
  Communicator& all_;
  ShardedWeights& sharded_;
  Communicator& group_;
  std::optional<Communicator> replicas_;
  Wire wire_;
  bool reproducible_;
  std::vector<size_t> block_of_;
  std::vector<State> states_;
  at::Tensor staging_;
  std::optional<Chunk> under_way_;
  bool has_unannounced_ = false;
};

}  // namespace lockstep::detail
