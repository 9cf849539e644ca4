#pragma once

#include <lockstep/runtime/world.h>
#include <lockstep/trainers/optimizer_options.h>
#include <lockstep/trainers/parameters/selection.h>

namespace lockstep::detail {

/// Throws an InputError for a setting that is out of range or that would have no effect.
void validate(const OptimizerOptions& options);

/// The same for those that depend on the parameters.
void validate(const OptimizerOptions& options, const std::vector<Parameter>& trained);

const char* name_of(Algorithm algorithm);
/// Refuses `Wire::bf16` where it would change nothing.
void require_use_for_wire(const World& world, const at::Tensor& gradients);

}  // namespace lockstep::detail
