#pragma once

#include <lockstep/cli/options/task_kind.h>
#include <lockstep/cli/setup/memory_check.h>
#include <lockstep/models/wiring.h>
#include <lockstep/trainers/task.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::cli {

bool names_archive(const std::string& model);

/// What --model, --model-option and --task ask for. The model has its say on the data, and is then built to fit that.
class ModelChoice {
 public:
  /// An exported model changes some defaults, so make this before asking for other options.
  /// Of an exported model, that method runs in place of forward.
  explicit ModelChoice(Options& options, const std::string& method = "forward");

  const TaskKind& task() const { return task_; }
  /// Reads the weights of an exported model, unless they are to be sharded. It must come before all that follows here.
  /// Collective.
  void load(World& world, Sharding sharding);
  /// The same, if there is room to train them.
  void load(World& world, const TrainerOptions& trainer);
  void ask_of(DataOptions& data);
  /// With a job, it first makes sure that training fits in memory.
  Model build(const Preprocessing& learnt);
  Model build(const World& world, const Data& data, const TrainerOptions& trainer);
  bool can_be_sharded() const;
  /// Without making the model.
  ModelSize size(const Preprocessing& learnt);
  ModelShape shape(const Preprocessing& learnt) const;
  /// Refuses, before training, what the model cannot do; and sets what it needs.
  void fit_to(World& world, const Data& data, const Task& task, TrainerOptions& trainer) const;

  /// Stops a new run where it would not train as the model does in Python, or as it does on another rank count.
  void refuse_doubtful(World& world, const Data& data, const TrainerOptions& trainer) const;

  /// Of an exported model that is loaded.
  const std::optional<Wiring>& wiring() const { return wiring_; }
  const ExportedFacts& facts() const { return exported_.value().facts(); }

  /// Empty for a built-in model.
  std::string graph_digest() const { return exported_ ? exported_->facts().graph_digest : ""; }
  static constexpr const char* graph_key = "lockstep.graph";
  /// Empty unless `lockstep prepare` made the archive.
  std::string job() const { return exported_ ? exported_->facts().job : ""; }
  std::string name_of_scores() const { return wiring_ ? wiring_->name_of_scores() : ""; }
  const ModelOptions& options() const { return options_; }
  /// What a resume must find unchanged.
  std::string identity() const;

 private:
  void open_archive(Options& options, const std::string& method);
  SizedModel sized(const ModelSize& size, const std::string& details) const;
  void require_batch_sizes(World& world, const Data& data, const TrainerOptions& trainer) const;

  std::string name_;
  TaskKind task_;
  ModelOptions::Values given_;
  ModelOptions options_;
  std::optional<ExportedModel> exported_;
  std::optional<Wiring> wiring_;
  bool may_be_unchecked_ = false;
  bool is_sharded_ = false;
};

}  // namespace lockstep::cli
