#pragma once

#include <lockstep/trainers/trainer_options.h>

// The options that a checkpoint keeps, and what a resume does if they have changed.

namespace lockstep::detail {

void save_settings(StateWriter& state, const TrainerOptions& options);

/// Refuses a change in what makes this run the run that it is.
void expect_identity(const StateReader& state, const TrainerOptions& options);

enum class UpdatesLeft : uint8_t { none, some };

/// Refuses other metadata. Warns of other settings of the optimizers, or refuses them if they could have no effect.
void check_changes(const World& world, const StateReader& state, const TrainerOptions& options,
                   UpdatesLeft updates_left);

}  // namespace lockstep::detail
