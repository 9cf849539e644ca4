#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/weights.h>
#include <lockstep/trainers/dispatch/operator_override.h>

namespace lockstep::detail {

struct BatchNormLayer;

/// Gives batch norm that is not synced the running statistics that one rank would have, had it taken all the
/// micro-batches in their order. Each layer's calls are noted, and then weighed by how many came after them.
class RunningStatistics {
 public:
  /// Watches the buffers that have the names of PyTorch's layers.
  RunningStatistics(World& world, const NamedTensors& buffers);

  /// Whether `merge` will see to that buffer.
  bool covers(const at::Tensor& buffer) const;
  /// Collective.
  void merge(Communicator& communicator);
  void forget();

  /// An optimizer says how far the job is, which puts the calls on all ranks in one order.
  static void count_pass();
  static void count_step();

 private:
  World& world_;
  std::vector<std::shared_ptr<BatchNormLayer>> layers_;
  OperatorOverride override_;
};

/// Takes a batch's mean and variance, for `normalise` to fill in place of the running ones.
using Normalise = std::function<at::Tensor(const at::Tensor& mean, const at::Tensor& variance)>;

/// Runs a batch norm in training mode and notes the call; nothing if no RunningStatistics watches the layer.
std::optional<at::Tensor> run_and_note(const at::Tensor& running_mean, double momentum, const Normalise& normalise);

/// While the result lives, aten::batch_norm on that device is Lockstep's. sync_batch_norm.cpp has the kernel.
[[nodiscard]] OperatorOverride override_batch_norm(c10::Device device);

}  // namespace lockstep::detail
