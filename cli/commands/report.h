#pragma once

#include <string>
#include <vector>

namespace lockstep::cli {

/// `train report RUN... [--output FILE]`, given the words after `report`.
void report(const std::vector<std::string>& words);

}  // namespace lockstep::cli
