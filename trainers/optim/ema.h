#pragma once

#include <lockstep/trainers/optim/update_rule.h>

namespace lockstep::detail {

/// The exponential moving average of the weights. Parameters are sharded; buffers are small, and whole on each rank.
class Ema final : public Stateful {
 public:
  Ema(const WeightStore& weights, const NamedTensors& buffers, const EmaOptions& options);

  /// Has `plan` move the parameters' average, if that is due after `updates_before` updates.
  void join(UpdatePlan& plan, int64_t updates_before) const;
  /// Does the same for the buffers, once they are rank 0's.
  void follow_buffers(const UpdatePlan& plan) const;
  /// Replaces the trained parameters and the float buffers in `weights`. Collective.
  void gather_into(TensorMap& weights) const;

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  struct Buffer {
    std::string name;
    at::Tensor live;
    at::Tensor average;
  };

  const WeightStore& weights_;
  EmaOptions options_;
  at::Tensor shard_;
  std::vector<Buffer> buffers_;
};

}  // namespace lockstep::detail
