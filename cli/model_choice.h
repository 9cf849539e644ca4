#pragma once

#include <lockstep/cli/task_kind.h>
#include <lockstep/models/model.h>

namespace lockstep::cli {

/// The model that --model and --model-option ask for. It has its say on the data, and is then built to fit that.
class ModelChoice {
 public:
  ModelChoice(Options& options, const TaskKind& task);

  void ask_of(DataOptions& data);
  Model build(const Preprocessing& learnt);
  ModelShape shape(const Preprocessing& learnt) const;
  const ModelOptions& options() const { return options_; }

 private:
  std::string name_;
  TaskKind task_;
  ModelOptions::Values given_;
  ModelOptions options_;
};

}  // namespace lockstep::cli
