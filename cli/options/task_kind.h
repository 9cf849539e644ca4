#pragma once

#include <lockstep/cli/options/options.h>
#include <lockstep/io/data.h>
#include <lockstep/trainers/metrics.h>

namespace lockstep::cli {

/// What a value of --task stands for.
struct TaskKind {
  Target target = Target::classes;
  const char* default_model = "mlp";
  const char* default_metrics = "";
  std::vector<MetricFamily> metric_families;

  bool has_classes() const {
    return target == Target::classes || target == Target::label_sets || target == Target::tags;
  }
};

TaskKind task_kind(Options& options);

/// One line on the splits, the inputs and the targets.
std::string describe_data(const Data& data, const TaskKind& task);

}  // namespace lockstep::cli
