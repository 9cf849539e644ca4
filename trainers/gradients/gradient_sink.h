#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/parameters/weight_store.h>

namespace lockstep::detail {

/// Catches gradients as autograd finishes them, and adds them up in the places that a subclass gives it.
class GradientSink {
 public:
  virtual ~GradientSink();
  GradientSink(const GradientSink&) = delete;
  GradientSink& operator=(const GradientSink&) = delete;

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
  /// In the layout of the weights. After the exchange, this rank's slices of it hold the sums over all ranks.
  const at::Tensor& values() const { return values_; }
  /// Whether any of this rank's micro-batches reached the parameter.
  bool touched(size_t parameter) const { return slots_[parameter].touched; }
  /// The next pass overwrites what is there; `clear` also forgets what was touched.
  virtual void start_again();
  void clear();

 protected:
  struct Slot {
    at::Tensor gradient;
    bool written = false;  // Otherwise it holds what the last update left.
    bool touched = false;
    bool lent = false;  // Autograd may be computing the gradient right there.
    bool queued = false;
    size_t awaited = 0;  // Leaves that have yet to report in this pass.
    // Shares wait while they have no place. A tied embedding then takes memory only once the activations are gone.
    std::vector<WriteGradient> waiting;
  };

  /// With `in_batches`, as suits a GPU, gradients wait to be copied to their places many at a time.
  GradientSink(const WeightStore& weights, bool in_batches);

  /// Gives a slot that has no place one.
  virtual void make_room(size_t /*parameter*/) {}
  virtual void after_arrival(size_t parameter) = 0;

  bool is_in_backward() const { return *listener_ != nullptr; }
  bool is_complete(const Bucket& bucket) const;
  void copy_queued();
  /// Gives the slot a place, and writes what waits for one.
  Slot& open_slot(size_t parameter);

  const WeightStore& weights_;
  bool in_batches_;
  std::vector<Slot> slots_;
  at::Tensor values_;
  Pass pass_;

 private:
  struct Hook;
  struct Queued {
    std::vector<at::Tensor> places;
    std::vector<at::Tensor> gradients;
  };

  bool hand_out(const void* accumulator, WriteGradient write);
  void receive(size_t parameter, const at::Tensor& gradient);
  void add(size_t parameter, const at::Tensor& gradient);

  std::map<std::pair<bool, at::ScalarType>, Queued> queued_;  // By whether they are added, and by their type.
  size_t queued_bytes_ = 0;
  at::Tensor seed_;  // Of the last backward pass.
  int64_t seed_version_ = 0;
  std::unordered_map<const void*, size_t> parameter_of_accumulator_;
  /// Set during our own backward. The hooks let other gradients by, and may outlive us in a graph.
  std::shared_ptr<GradientSink*> listener_ = std::make_shared<GradientSink*>();
  std::vector<std::shared_ptr<void>> accumulators_;  // Autograd itself holds them only weakly.
};

}  // namespace lockstep::detail
