#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <lockstep/io/loader.h>
#include <lockstep/io/tracker.h>
#include <lockstep/trainers/callback.h>
#include <lockstep/trainers/metrics.h>
#include <lockstep/trainers/optimizer_options.h>

namespace lockstep {

/// How often something happens during training.
struct Every {
  enum class Unit : uint8_t { never, updates, epochs, seconds, automatic };

  Unit unit = Unit::epochs;
  double count = 1;

  static Every never() { return {.unit = Unit::never}; }
  static Every updates(int64_t count) { return {.unit = Unit::updates, .count = static_cast<double>(count)}; }
  static Every epochs(int64_t count) { return {.unit = Unit::epochs, .count = static_cast<double>(count)}; }
  static Every seconds(double count) { return {.unit = Unit::seconds, .count = count}; }
  /// For checkpoints: as often as costs at most 1.5% of the time.
  static Every automatic() { return {.unit = Unit::automatic}; }
};

struct EvaluationOptions {
  /// Unless never, validation also happens at the end.
  Every every;
  bool before_training = false;
  /// That of training, unless set.
  std::optional<int64_t> batch_size;
  /// Rank 0 evaluates alone, for work that depends on the order.
  bool valid_on_main = false;
  bool test_on_main = false;
  /// Leaves autograd on.
  bool with_gradients = false;
  /// Evaluates, selects and ends with the averaged weights.
  bool use_ema = false;
  bool write_predictions = true;
  /// A signal may cut a validation short, to be made again after the resume. Only if no hook keeps state about it.
  /// Otherwise a validation that a time limit could cut short has a checkpoint saved before it.
  bool interruptible = false;
};

/// What picks the best model, and when to give up.
struct MonitorOptions {
  /// `loss`, a metric, or with a `direction` any other score of the validation.
  std::string name = "loss";
  std::optional<Direction> direction;
  /// Evaluations without improvement before training stops.
  std::optional<int64_t> patience;
  /// An improvement must be by more than this, so a tie is none.
  double min_improvement = 0;
};

struct OutputOptions {
  /// With no folder nothing is written, and nothing can be resumed.
  std::filesystem::path folder;
  /// Makes a new folder inside `folder`, named after the time.
  bool new_subfolder = false;
  /// `auto` goes on from the folder's newest whole checkpoint; `never` needs a folder with no run; or a checkpoint.
  std::string resume = "auto";
  /// Unless never, one is also saved at the end. Within long epochs, interim ones are saved by the clock.
  Every checkpoint_every;
  std::optional<int64_t> keep = 2;
  int64_t shard_bytes = int64_t{1} << 30;
  /// The files of weights leave out those that were frozen when the Trainer was made, unless they have changed since.
  /// Such a file loads only into a model that has the same values for them. Checkpoints have all weights.
  bool omit_frozen_weights = false;
  int64_t log_every = 10;
  std::vector<std::shared_ptr<Tracker>> trackers;
  /// Writes trace.json, a timeline of all ranks for Perfetto.
  bool trace = false;

  /// Written to config.yaml, the manifests and the trackers.
  Settings settings;
  /// Those of the settings that do not change the result: with others, it is still the same run.
  std::set<std::string> job_settings;
  /// What a resume must find unchanged, by the name that users know it under.
  Settings identity;
  /// Kept with the weights.
  std::map<std::string, std::string> metadata;
  /// Given the output folder, the command that an interrupted run prints.
  std::function<std::string(const std::filesystem::path&)> resume_command;
};

/// What a rank holds only a slice of: the optimizer's state; or also the weights and their gradients, split among all
/// ranks or among those of each node.
enum class Sharding : uint8_t { optimizer, full, node };

/// Sharded weights are gathered in blocks of this size, unless OptimizerOptions::bucket_bytes gives another.
constexpr int64_t usual_block_bytes(bool on_gpu) { return int64_t{on_gpu ? 128 : 8} << 20; }

struct TrainerOptions {
  int64_t epochs = 1;
  /// Wins over `epochs`.
  std::optional<int64_t> max_steps;
  /// The batches and the seed.
  LoaderOptions loader;
  /// One optimizer for all modules, or else one for each module named in `optimizers`.
  OptimizerOptions optimizer;
  std::map<std::string, OptimizerOptions> optimizers;
  /// For all optimizers, and for evaluation.
  Precision precision = Precision::fp32;
  /// `full` and `node` are for exported models and the built-in transformer, which then run only within the Trainer.
  Sharding sharding = Sharding::optimizer;
  /// It is on unasked if the task has batch norm and the loader has a global batch but no batch size.
  bool sync_batch_norm = false;
  /// Promises that no forward pass and no hook writes to a frozen parameter. Those are then not copied for the best
  /// model, and only the first checkpoint writes them.
  bool frozen_weights_are_constant = false;
  /// Save and leave before the process is this old. A Slurm job's own end is heeded in any case.
  std::optional<double> time_limit_seconds;

  std::vector<Metric> metrics;
  EvaluationOptions evaluation;
  MonitorOptions monitor;
  std::vector<std::shared_ptr<Callback>> callbacks;
  OutputOptions output;
};

}  // namespace lockstep
