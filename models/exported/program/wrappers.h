#pragma once

#include <lockstep/models/exported/program/executor.h>

namespace lockstep::exported {

/// Runs a node that has graphs of its own: a condition, a change of autograd's or autocast's mode, or a checkpoint.
Values run_wrapper(const Node& node, Values arguments, const Execution& outer);

}  // namespace lockstep::exported
