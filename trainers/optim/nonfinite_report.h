#pragma once

#include <lockstep/trainers/gradients/loss_accumulator.h>
#include <lockstep/trainers/optim/update_rule.h>

namespace lockstep::detail {

/// Says on which rank, and from which samples, an update's non-finite loss or gradient came. Collective.
std::string describe_nonfinite(World& world, const LossAccumulator& losses_so_far, const UpdateOperands& parts);

}  // namespace lockstep::detail
