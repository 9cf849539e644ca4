#pragma once

#include <lockstep/io/update.h>
#include <lockstep/trainers/detail/gradient_buckets.h>

namespace lockstep::detail {

/// Adds the micro-batches' gradients in the order of their indices, whichever ranks made them.
///
/// An update takes rounds, and in each every rank brings its next micro-batch, or nothing. Rank 0 first adds the sum so
/// far to its own, and the owners then add in rank order, which within a round is the order of the indices.
class OrderedSum {
 public:
  /// The communicator must add in rank order.
  OrderedSum(World& world, Communicator& communicator, const FlatWeights& weights, GradientBuckets& gradients);
  ~OrderedSum();
  OrderedSum(const OrderedSum&) = delete;
  OrderedSum& operator=(const OrderedSum&) = delete;

  /// After each backward pass. Throws if forward has written to the weights since the one before.
  void add_pass(const MicroBatch& micro);
  /// Takes part in the rounds that are left. Every rank then holds the whole sum.
  void finish();
  /// Of the whole sum, over blocks that do not depend on the rank count. Rank 0 gives it, and the others 0.
  double sum_of_squares() const;

 private:
  /// Returns whether any rank has more.
  bool round(bool more);

  World& world_;
  Communicator& communicator_;
  const FlatWeights& weights_;
  GradientBuckets& gradients_;
  at::Tensor so_far_;  // On rank 0.
  bool has_sum_ = false;
  int64_t rounds_ = 0;
  std::optional<int64_t> writes_to_weights_;
};

}  // namespace lockstep::detail
