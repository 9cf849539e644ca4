#pragma once

#include <lockstep/trainers/loop/trainer_state.h>
#include <lockstep/trainers/reporting/step_timer.h>

namespace lockstep::detail {

/// How a training loop has ended.
struct Outcome {
  std::string status;
  const Optimizers& optimizers;
  const StepTimer& step_timer;
  int64_t global_batch = 0;
  int64_t skipped = 0;
  std::optional<int64_t> resumed_from;
  std::optional<Record> best;
};

/// Fills in the trainer's summary, and writes the last timings and the trace. Collective.
void summarise(TrainerState& trainer, const Outcome& outcome);

}  // namespace lockstep::detail
