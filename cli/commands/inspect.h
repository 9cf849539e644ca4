#pragma once

#include <string>
#include <vector>

namespace lockstep::cli {

/// `train inspect PATH [--export FILE [--part NAME]]`, given the words after `inspect`.
void inspect(const std::vector<std::string>& words);

}  // namespace lockstep::cli
