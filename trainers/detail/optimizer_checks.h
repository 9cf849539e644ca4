#pragma once

#include <lockstep/trainers/optimizer_options.h>

namespace lockstep::detail {

/// Throws an InputError for a setting that is out of range or that would have no effect.
void validate(const OptimizerOptions& options);

const char* name_of(Algorithm algorithm);

}  // namespace lockstep::detail
