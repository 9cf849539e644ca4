#pragma once

#include <lockstep/cli/setup/model_choice.h>

namespace lockstep::cli {

/// Sets the `preprocessing` of `data` for an exported method. One that takes the run's input gets it as forward did;
/// any other gets the field of its name as it is. Collective.
void fit_inputs_to_method(World& world, const std::filesystem::path& archive, const ModelChoice& method,
                          DataOptions& data);

}  // namespace lockstep::cli
