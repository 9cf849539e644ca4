#pragma once

#include <lockstep/models/model.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::cli {

/// Refuses a job that cannot fit in memory, by a low estimate of what each rank needs. `model` says what decides the
/// model's size.
void require_room_to_train(const World& world, const ModelSize& size, const std::string& model, const Data& data,
                           const TrainerOptions& options);

}  // namespace lockstep::cli
