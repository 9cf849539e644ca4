#pragma once

#include <memory>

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
  World& world_;
  std::unique_ptr<Interception> interception_;
};

}  // namespace lockstep
