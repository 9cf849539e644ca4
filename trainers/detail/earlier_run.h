#pragma once

#include <lockstep/trainers/detail/trainer_state.h>
#include <lockstep/trainers/trainer.h>

// What an output folder already holds. All calls are collective.

namespace lockstep::detail {

/// Recognises a run that is started again. A program's own options are out of sight unless it lists them.
std::string digest_of(TrainerState& trainer, std::initializer_list<DataPointer> data);

/// Throws an InputError if training would overwrite another run.
void protect_earlier_run(TrainerState& trainer, const std::string& digest);

/// True if the folder holds this very run, finished. Then only its result is printed, and its weights loaded.
bool recall_finished_run(TrainerState& trainer, const std::string& digest);

}  // namespace lockstep::detail
