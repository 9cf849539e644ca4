#pragma once

#include <lockstep/cli/task_kind.h>
#include <lockstep/models/wiring.h>
#include <lockstep/trainers/task.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::cli {

bool names_archive(const std::string& model);

/// What --model, --model-option and --task ask for. The model has its say on the data, and is then built to fit that.
class ModelChoice {
 public:
  /// An exported model changes some defaults, so make this before asking for other options.
  explicit ModelChoice(Options& options);

  const TaskKind& task() const { return task_; }
  void ask_of(DataOptions& data);
  Model build(const Preprocessing& learnt);
  ModelShape shape(const Preprocessing& learnt) const;
  /// Refuses, before training, what the model cannot do; and sets what it needs.
  void fit_to(World& world, const Data& data, const Task& task, TrainerOptions& trainer) const;

  const ModelOptions& options() const { return options_; }
  /// What a resume must find unchanged.
  std::string identity() const;

 private:
  void open_archive(Options& options);
  void require_batch_sizes(World& world, const Data& data, const TrainerOptions& trainer) const;

  std::string name_;
  TaskKind task_;
  ModelOptions::Values given_;
  ModelOptions options_;
  std::optional<ExportedModel> exported_;
  std::optional<Wiring> wiring_;
};

}  // namespace lockstep::cli
