#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Option names and their values as typed. A key with a dot, as in `model-option.hidden`, is one entry of a group, and
/// a value whose lines all end in a line break is a list.
using Settings = std::map<std::string, std::string>;

/// Losses and metrics by name.
using Scores = std::map<std::string, double>;

/// One line of metrics.jsonl.
struct Record {
  std::string split;  ///< "train", "valid" or "test".
  int64_t step = 0;   ///< Updates done.
  int64_t epoch = 0;  ///< The one that the last update was part of, counted from 1.
  Scores scores;
};

/// Whether a line of the log has this key for a purpose of its own, so that no metric or part of a loss may take it.
inline bool is_reserved_score(std::string_view name) {
  constexpr std::array reserved{"split", "step", "epoch",     "samples",   "also_in_training",
                                "loss",  "lr",   "grad_norm", "loss_scale"};
  return std::ranges::find(reserved, name) != reserved.end();
}

using History = std::vector<Record>;

/// A start that a supervisor made after another had ended.
struct Restart {
  std::string cause;
  /// The update that it went on from, and how many after that had been done before.
  int64_t step = 0;
  int64_t updates_lost = 0;
  int64_t nodes = 0;
  /// Lost to `noticing`, `starting`, `loading` and, once those updates are done again, `redoing`.
  Scores seconds;
};

}  // namespace lockstep
