#include <algorithm>
#include <cmath>
#include <set>

#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/loop/trainer_checks.h>

namespace lockstep::detail {
namespace {

// Multiplied by the updates of an epoch, it must not overflow.
constexpr int64_t most_repeats = 1'000'000'000;

void require(bool holds, std::string_view message) {
  if (!holds) throw InputError(message);
}

bool is_valid(const Every& every) {
  if (every.unit == Every::Unit::seconds) return every.count > 0;
  return every.count >= 1 && every.count <= most_repeats && every.count == std::floor(every.count);
}

void validate_metrics(const std::vector<Metric>& metrics) {
  std::set<std::string> names{""};
  for (const Metric& each : metrics) {
    require(!is_reserved_score(each.name) && names.insert(each.name).second,
            concat("the metric name ", quote(each.name), " is taken. Give each its own."));
    require(each.compute ? !each.tally : each.tally && each.finish,
            concat("the metric ", quote(each.name), " needs either compute, or tally and finish."));
  }
}

}  // namespace

void validate(const TrainerOptions& options) {
  require(options.epochs >= 0 && options.epochs <= most_repeats,
          concat(option("epochs"), " must be from 0 to a billion."));
  require(options.max_steps.value_or(0) >= 0, concat(option("max-steps"), " must not be negative."));
  require(options.output.log_every >= 1, concat(option("log-every"), " must be at least 1."));
  require(options.output.keep.value_or(1) >= 1, concat(option("keep"), " must be at least 1, or all."));
  require(is_valid(options.evaluation.every) && options.evaluation.every.unit != Every::Unit::automatic,
          concat(option("eval-every"), " must be above 0 and at most a billion, or never."));
  require(is_valid(options.output.checkpoint_every),
          concat(option("checkpoint-every"), " must be above 0 and at most a billion, or never."));
  require(options.evaluation.batch_size.value_or(1) >= 1, concat(option("eval-batch-size"), " must be at least 1."));
  require(options.monitor.patience.value_or(1) >= 1, concat(option("patience"), " must be at least 1."));
  require(options.monitor.min_improvement >= 0, concat(option("min-improvement"), " must not be negative."));
  require(!options.output.folder.empty() || options.output.resume == "auto" || options.output.resume == "never",
          "resuming from a checkpoint needs an output folder.");
  const auto other_precision = [&](const OptimizerOptions& each) {
    return each.precision != Precision::fp32 && each.precision != options.precision;
  };
  require(!any_optimizer(options, other_precision), "set TrainerOptions::precision, which all optimizers then take.");
  require(!options.evaluation.use_ema || any_optimizer(options, [](const auto& each) { return each.ema.has_value(); }),
          concat(option("eval-ema"), " needs an average to evaluate. Add ", option("ema-decay"), "."));
  require(!options.time_limit_seconds || !options.output.folder.empty(),
          "a time limit needs an output folder to save in.");
  validate_metrics(options.metrics);
  monitored_direction(options);
}

void validate_for_fit(const TrainerOptions& options, bool has_validation) {
  if (has_validation && options.evaluation.every.unit != Every::Unit::never) return;
  const auto refuse_if = [&](bool asked, const std::string& flag) {
    require(!asked,
            concat(flag, " needs validation. ",
                   has_validation ? concat("Change ", option("eval-every", "never"), ".")
                                  : concat("Add ", option("valid", "FILE"), " or ", option("valid-fraction"), ".")));
  };
  refuse_if(options.monitor.patience.has_value(), option("patience"));
  refuse_if(options.monitor.name != "loss", option("monitor"));
  refuse_if(options.evaluation.before_training, option("eval-first"));
  refuse_if(any_optimizer(options, [](const auto& each) { return each.schedule.shape == Schedule::Shape::plateau; }),
            option("schedule", "plateau"));
}

void require_shardable(const TrainerOptions& options, const Task& task) {
  const std::string mode = option("sharding", options.sharding == Sharding::full ? "full" : "node");
  const auto refuse_if = [&](bool applies, const std::string& what) {
    require(!applies, concat(mode, " cannot cover ", what, ". Change that, or drop it."));
  };
  const std::string obstacle = task.obstacle_to_sharding();
  refuse_if(!obstacle.empty(), concat("this model, as ", obstacle));
  refuse_if(!options.optimizers.empty(), "several optimizers");
  refuse_if(options.optimizer.torch_optimizer != nullptr, "a LibTorch optimizer");
  refuse_if(task.gathers_rows(), "a model that calls all_gather");
  refuse_if(options.sync_batch_norm, option("sync-batch-norm"));
  refuse_if(task.has_batch_norm() && options.loader.global_batch && !options.loader.batch_size,
            concat("batch norm over the global batch, which ", option("global-batch"), " asks for without ",
                   option("batch-size")));
}

void require_synced_update(const LoaderOptions& options, int ranks) {
  if (!options.global_batch || !options.batch_size || *options.batch_size * ranks >= *options.global_batch) return;
  throw InputError(option("sync-batch-norm"), " would take its statistics over ", *options.batch_size * ranks,
                   " of the global ", "batch's ", *options.global_batch,
                   " samples, and over others on another rank count. Drop it for ", "those of each micro-batch, drop ",
                   option("batch-size"), " for those of the global batch, or use ", option("accumulate"), ".");
}

Direction monitored_direction(const TrainerOptions& options) {
  const MonitorOptions& monitor = options.monitor;
  if (monitor.direction) return *monitor.direction;
  if (monitor.name == "loss") return Direction::lower_is_better;
  std::vector<std::string> names{"loss"};
  for (const Metric& each : options.metrics) {
    names.push_back(each.name);
    if (each.name != monitor.name) continue;
    if (each.direction) return *each.direction;
    throw InputError("the monitored metric ", quote(each.name),
                     " has no direction. Say whether higher or lower is better.");
  }
  throw InputError(option("monitor"), ": ", unknown_name("score", monitor.name, names));
}

}  // namespace lockstep::detail
