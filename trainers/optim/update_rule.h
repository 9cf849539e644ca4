#pragma once

#include <memory>
#include <optional>

#include <lockstep/trainers/kernels/update_kernels.h>
#include <lockstep/trainers/optim/device_clipping.h>
#include <lockstep/trainers/parameters/flat_weights.h>

namespace lockstep::detail {

/// What one update is to do.
struct UpdatePlan {
  /// For each parameter; nothing for one that is left alone.
  std::vector<std::optional<Coefficients>> parameters;
  double gradient_scale = 1;
  /// In place of that scale, for a rule that takes one.
  std::optional<ClipDecision> decision;
  /// The schedule, as a function of a group's own rate.
  std::function<double(double)> scheduled;
  /// If the averaged weights move in this update: this rank's shard of them, and their decay.
  at::Tensor average;
  double average_decay = 0;
};

/// Turns reduced gradients into new weights.
class UpdateRule : public Stateful {
 public:
  /// Of this rank's slices, as a scalar on the device.
  virtual at::Tensor sum_of_squares() const = 0;
  /// Whether `apply` can follow a decision on the device.
  virtual bool clips_on_device() const { return false; }
  /// The learning rate, if the rule came with one.
  virtual std::optional<double> own_rate() const { return std::nullopt; }
  /// Leaves all of each rank's buffer of weights new.
  virtual void apply(const UpdatePlan& plan) = 0;
};

struct UpdateOperands {
  Communicator& communicator;
  const WeightStore& weights;
  at::Tensor gradients;
};

/// The base of rules whose ranks each keep state for, and update, their own slices.
class ShardedUpdateRule : public UpdateRule {
 public:
  ShardedUpdateRule(UpdateOperands parts, Formula formula);

  void save(StateWriter& state) const final;
  void load(StateReader& state) final;

 protected:
  /// Begins to send this rank's new slice of a bucket to the ranks that hold that too.
  void start_sharing(size_t bucket) const;

  UpdateOperands parts_;
  std::vector<at::Tensor> moments_;

 private:
  std::vector<at::Tensor> bucket_views_;  // Each bucket's weights.
  std::vector<std::string> moment_names_;
};

/// Those that no update changes, with PyTorch's defaults.
Coefficients constant_coefficients(const OptimizerOptions& options);
/// Whichever of the next three suits the options and the device.
std::unique_ptr<UpdateRule> make_update_rule(const UpdateOperands& parts, const OptimizerOptions& options,
                                             bool for_gpu);

/// The fused pass of update_kernels.h.
std::unique_ptr<UpdateRule> make_cpu_update_rule(UpdateOperands parts, Formula formula);
/// ATen's fused and multi-tensor operators, which run on any device.
std::unique_ptr<UpdateRule> make_aten_update_rule(UpdateOperands parts, Formula formula);
std::unique_ptr<UpdateRule> make_torch_update_rule(UpdateOperands parts, const OptimizerOptions& options);

/// With ATen's operators, for the last two.
at::Tensor norm_of_own_slices(const UpdateOperands& parts);
void blend_own_slices(const UpdateOperands& parts, const UpdatePlan& plan);

}  // namespace lockstep::detail
