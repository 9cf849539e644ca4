#pragma once

#include <lockstep/models/exported/program/program.h>
#include <lockstep/models/model.h>

namespace lockstep::exported {

/// The activations are those that a pass holds when backward begins, by the sizes that the graph records.
ModelSize estimate_size(Program& program, const ExportedRequest& request, int64_t length);

}  // namespace lockstep::exported
