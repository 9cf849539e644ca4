#pragma once

#include <lockstep/cli/options.h>
#include <lockstep/io/data.h>
#include <lockstep/models/model_options.h>
#include <lockstep/models/supervised_task.h>
#include <lockstep/trainers/trainer_options.h>

// From flags to the library's options.
namespace lockstep::cli {

struct TaskKind {
  Target target = Target::classes;
  Objective objective;
  const char* default_metrics = "";
  std::vector<MetricFamily> metric_families;
};

TaskKind task_kind(Options& options);
WorldOptions world_options(Options& options);
ModelOptions::Values model_option_values(Options& options);
DataOptions data_options(Options& options, const TaskKind& task, const TrainerOptions& trainer);
TrainerOptions trainer_options(Options& options, const TaskKind& task);

}  // namespace lockstep::cli
