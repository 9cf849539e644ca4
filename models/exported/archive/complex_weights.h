#pragma once

#include <lockstep/models/exported/program/program.h>

namespace lockstep::exported {

/// Complex weights and constants are stored as pairs of real numbers, which is also how PyTorch's optimizers treat
/// them. This has the graph join the pairs first, and notes the weights among the facts.
void join_complex_pairs(Program& program, ExportedFacts& facts);

}  // namespace lockstep::exported
