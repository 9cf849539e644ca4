#pragma once

#include <vector>

#include <lockstep/collectives/communicator.h>

namespace lockstep::detail {

/// How an update is clipped, and whether it is made at all. These are scalars on the device, so the host can queue the
/// optimizer before it knows them.
struct ClipDecision {
  /// Of the summed gradients on all ranks. It is not finite if the update is skipped for another rank's loss.
  at::Tensor norm;
  /// What the summed gradients are divided by.
  at::Tensor divisor;
  /// 1 if a loss or the norm is not finite, and otherwise 0.
  at::Tensor skip;
};

class DeviceClipper {
 public:
  /// `clip` is the limit of the gradient's norm, or 0.
  DeviceClipper(Communicator& communicator, double clip);

  /// `factors` is what the gradients must be divided by before clipping. Collective.
  ClipDecision decide(const at::Tensor& own_norm, const std::vector<at::Tensor>& own_losses, double factors);
  /// Says that the last decision was not to skip, which saves the next a launch.
  void confirm() { skip_is_zero_ = true; }

 private:
  Communicator& communicator_;
  double clip_;
  at::Tensor one_;
  at::Tensor skip_;
  bool skip_is_zero_ = true;
};

}  // namespace lockstep::detail
