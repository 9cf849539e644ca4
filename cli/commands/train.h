#pragma once

#include <string>
#include <vector>

#include <lockstep/cli/options/options.h>

namespace lockstep::cli {

/// Trains as the options say. `program` and `words` are the command, for printing how to resume it.
void train(Options options, const std::string& program, const std::vector<std::string>& words);

}  // namespace lockstep::cli
