#pragma once

#include <lockstep/trainers/gradients/gradient_exchange.h>

namespace lockstep::detail {

/// Throws an InputError unless the ranks' own arithmetic is the same on any rank count.
void require_reproducible_world(const World& world);

/// Of one whole gradient on the CPU, in an order that depends on nothing else.
double squares_of(const at::Tensor& gradient);

/// Adds the micro-batches' gradients in the order of their indices, whichever ranks made them.
///
/// An update takes rounds, and in each every rank brings its next micro-batch, or nothing. Rank 0 first adds the sum so
/// far to its own, and the owners then add in rank order, which within a round is the order of the indices.
class DeterministicReducer final : public GradientExchange {
 public:
  /// The communicator must add in rank order.
  DeterministicReducer(World& world, Communicator& communicator, const FlatWeights& weights,
                       GradientBuckets& gradients);
  ~DeterministicReducer() override;
  DeterministicReducer(const DeterministicReducer&) = delete;
  DeterministicReducer& operator=(const DeterministicReducer&) = delete;

  bool overlaps_backward() const override { return false; }
  /// Throws if forward has written to the weights since the one before.
  void add_pass(const MicroBatch& micro) override;
  /// Takes part in the rounds that are left. Every rank then holds the whole sum.
  void finish() override;
  /// Of the whole sum, over blocks that do not depend on the rank count. Rank 0 gives it, and the others 0.
  std::optional<double> sum_of_squares() const override;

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
