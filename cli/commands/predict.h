#pragma once

#include <string>
#include <vector>

namespace lockstep::cli {

/// `train predict RUN FILE... --output FILE`. The words are those after `predict`.
void predict(const std::vector<std::string>& words);

}  // namespace lockstep::cli
