#pragma once

#include <memory>

#include <ATen/ops/batch_norm.h>

#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

/// While it lives, every batch norm in training mode takes its statistics over all ranks' micro-batches. No layer
/// has to be replaced. Loaders that start after it give idle ranks an empty batch, so that all take part.
class SyncBatchNorm {
 public:
  /// Collective.
  explicit SyncBatchNorm(World& world);
  ~SyncBatchNorm();
  SyncBatchNorm(const SyncBatchNorm&) = delete;
  SyncBatchNorm& operator=(const SyncBatchNorm&) = delete;

  /// Keeps batch norm local on this thread while it lives: for passes that not all ranks make.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
  };

 private:
  struct Interception;
  std::unique_ptr<Interception> interception_;
};

/// Runs a torch::nn::BatchNorm layer that has a momentum. The layer's own forward refuses an input with one value for
/// each channel before the other ranks can be asked; this takes it, as a micro-batch of one flat sample needs.
template <class Norm>
at::Tensor run_batch_norm(Norm& norm, const at::Tensor& input) {
  const auto& options = norm->options;
  if (norm->is_training() && options.track_running_stats()) norm->num_batches_tracked += 1;
  return at::batch_norm(input, norm->weight, norm->bias, norm->running_mean, norm->running_var,
                        norm->is_training() || !options.track_running_stats(), options.momentum().value(),
                        options.eps(),
                        /*cudnn_enabled=*/true);
}

}  // namespace lockstep
