#pragma once

#include <span>

#include <lockstep/models/exported/program/program.h>

namespace lockstep::exported {

/// For weights that are stored in bf16 or fp16, in graphs that take them wider. A frozen one stays as it is stored if
/// only linear layers and embeddings read it, and those then widen what they need. The others are widened now.
void fit_narrow_weights(std::span<Program* const> programs);

}  // namespace lockstep::exported
