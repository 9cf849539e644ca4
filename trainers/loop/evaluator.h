#pragma once

#include <lockstep/trainers/loop/trainer_state.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

struct EvaluationRequest {
  Stage stage = Stage::valid;
  /// Gathers the predictions and labels on rank 0, even if no metric needs them.
  bool keep_predictions = false;
  /// Gives up if the ranks agree to leave.
  bool interruptible = false;
  /// Calls no epoch hook, for a pass that only repeats an earlier one.
  bool repeat = false;
};

struct Evaluated {
  /// The same on every rank.
  Record record;
  TensorMap predictions;
};

/// One pass over `data` with the weights as they are, seeing each sample once. Nothing if it gave up. Collective.
std::optional<Evaluated> evaluate(TrainerState& trainer, const DataPointer& data, const EvaluationRequest& request);

at::Tensor predict(TrainerState& trainer, const DataPointer& data);

}  // namespace lockstep::detail
