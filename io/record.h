#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lockstep {

/// Losses and metrics by name.
using Scores = std::map<std::string, double>;

/// One line of metrics.jsonl.
struct Record {
  std::string split;  ///< "train", "valid" or "test".
  int64_t step = 0;   ///< Updates done.
  int64_t epoch = 0;  ///< The one that the last update was part of, counted from 1.
  Scores scores;
};

using History = std::vector<Record>;

}  // namespace lockstep
