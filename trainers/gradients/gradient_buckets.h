#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/parameters/flat_weights.h>

namespace lockstep::detail {

/// Catches gradients as autograd finishes them, adds them up in a flat buffer, and sends its buckets off.
/// Buckets leave in one order on every rank: each as soon as it and those before it are full.
class GradientBuckets {
 public:
  /// With `in_batches`, as suits a GPU, gradients wait to be copied to the buffer many at a time.
  GradientBuckets(Communicator& communicator, const FlatWeights& weights, Wire wire, bool in_batches);
  ~GradientBuckets();
  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;

  struct Pass {
    double factor = 1;  ///< On the loss. With 0 the pass touches nothing, but still runs.
    bool keep_graph = false;
    bool sends = false;     ///< Nothing more will be added in this update, so full buckets may leave.
    bool is_spare = false;  ///< On no samples. Its gradients are dropped, as the mean of nothing is NaN.
  };
  void backward(const at::Tensor& loss, const Pass& pass);

  /// Takes a share of a parameter's gradient in any type, ahead of autograd's own report. It may outlive this object,
  /// and returns false unless `backward` is running.
  using Intake = std::function<bool(size_t parameter, const at::Tensor& gradient)>;
  Intake intake() const;
  /// Sends the rest and waits. Then this rank's slices of values() hold the sums over all ranks.
  void reduce();
  const at::Tensor& values() const { return values_; }
  /// Whether any of this rank's micro-batches reached the parameter.
  bool touched(size_t parameter) const { return slots_[parameter].touched; }
  /// Gives this value to the gradients that no pass has written, in place of zero.
  void fill_unwritten(double value);
  /// The next pass overwrites the buffer; `clear` also forgets what was touched.
  void start_again();
  void clear();

 private:
  struct Hook;
  struct Slot {
    at::Tensor gradient;
    bool written = false;  // Otherwise it holds what the last update left.
    bool touched = false;
    bool lent = false;  // Autograd may be computing the gradient right there.
    bool queued = false;
    size_t awaited = 0;  // Leaves that have yet to report in this pass.
  };

  std::optional<GradientSlot> hand_out(const void* accumulator);
  void receive(size_t parameter, const at::Tensor& gradient);
  void add(Slot& slot, const at::Tensor& gradient);
  void copy_queued();
  void send_next();

  Communicator& communicator_;
  const FlatWeights& weights_;
  Wire wire_;
  bool in_batches_;
  struct Queued {
    std::vector<at::Tensor> places;
    std::vector<at::Tensor> gradients;
  };
  std::map<std::pair<bool, at::ScalarType>, Queued> queued_;  // By whether they are added, and by their type.
  size_t queued_bytes_ = 0;
  at::Tensor seed_;  // Of the last backward pass.
  int64_t seed_version_ = 0;
  at::Tensor values_;
  std::vector<Slot> slots_;
  std::vector<at::Tensor> bucket_views_;
  std::unordered_map<const void*, size_t> parameter_of_accumulator_;
  size_t sent_ = 0;
  Pass pass_;
  /// Set during our own backward. The hooks let other gradients by, and may outlive us in a graph.
  std::shared_ptr<GradientBuckets*> listener_ = std::make_shared<GradientBuckets*>();
  std::vector<std::shared_ptr<void>> accumulators_;  // Autograd itself holds them only weakly.
};

}  // namespace lockstep::detail
