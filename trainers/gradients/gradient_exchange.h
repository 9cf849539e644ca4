#pragma once

#include <optional>

#include <lockstep/io/update.h>
#include <lockstep/trainers/gradients/gradient_buckets.h>

namespace lockstep::detail {

/// When and how the ranks add up the gradients in their buckets.
class GradientExchange {
 public:
  virtual ~GradientExchange() = default;

  /// Whether full buckets may leave during an update's last backward pass.
  virtual bool overlaps_backward() const = 0;
  /// After each backward pass.
  virtual void add_pass(const MicroBatch& /*micro*/) {}
  /// Afterwards this rank's slices of the buckets hold the sums over all ranks.
  virtual void finish() = 0;
  /// This rank's share of the squared norm, if the exchange prescribes how that is added up.
  virtual std::optional<double> sum_of_squares() const { return std::nullopt; }
};

/// The default, as in ZeRO-1: each rank accumulates its own micro-batches, and each bucket is reduce-scattered once.
class ReduceScatter final : public GradientExchange {
 public:
  explicit ReduceScatter(GradientBuckets& gradients) : gradients_(gradients) {}

  bool overlaps_backward() const override { return true; }
  void finish() override { gradients_.reduce(); }

 private:
  GradientBuckets& gradients_;
};

}  // namespace lockstep::detail
