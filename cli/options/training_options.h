#pragma once

#include <lockstep/cli/options/task_kind.h>
#include <lockstep/models/model_options.h>
#include <lockstep/trainers/trainer_options.h>

// From flags to the options of the job and the trainer.
namespace lockstep::cli {

double silence_timeout(Options& options, bool is_supervised);
WorldOptions world_options(Options& options);
Level console_level(Options& options);
Precision chosen_precision(Options& options);
Sharding chosen_sharding(Options& options);
ModelOptions::Values model_option_values(Options& options);
TrainerOptions trainer_options(Options& options, const TaskKind& task);
bool asks_for_validation(Options& options);

}  // namespace lockstep::cli
