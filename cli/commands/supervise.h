#pragma once

#include <string>
#include <vector>

namespace lockstep::cli {

/// `train supervise [--hosts FILE] [--min-nodes N] [--ranks-per-node N] -- FLAGS`. Returns the job's exit code.
int supervise(const std::vector<std::string>& words);

}  // namespace lockstep::cli
