#pragma once

#include <lockstep/cli/options/task_kind.h>
#include <lockstep/models/tasks.h>

namespace lockstep::cli {

/// What --class-weights and --label-smoothing ask for.
class LossChoice {
 public:
  LossChoice(Options& options, const TaskKind& task);

  bool needs_class_counts() const { return weights_ == "balanced"; }
  CrossEntropyOptions for_data(const Data& data) const;

 private:
  std::string weights_;
  std::string place_;
  double smoothing_ = 0;
};

}  // namespace lockstep::cli
