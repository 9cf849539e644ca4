#pragma once

#include <lockstep/trainers/trainer_options.h>

namespace lockstep::detail {

/// The settings that shape training and that a resume may still change, by the names that users know.
Settings tuning_of(const TrainerOptions& options);

}  // namespace lockstep::detail
