#pragma once

#include <lockstep/cli/options/options.h>
#include <lockstep/cli/options/task_kind.h>
#include <lockstep/models/model.h>

namespace lockstep::cli {

/// The estimates of `train inspect`: for the --sharding that is given, or else for each that applies.
std::vector<std::string> memory_report(Options& options, const TaskKind& task, const ModelSize& size, int64_t length,
                                       bool can_be_sharded);

}  // namespace lockstep::cli
