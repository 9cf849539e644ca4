#include <cmath>

#include <lockstep/cli/commands/train.h>
#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/data_options.h>
#include <lockstep/cli/options/training_options.h>
#include <lockstep/cli/setup/hub_folder_check.h>
#include <lockstep/cli/setup/inherited_run.h>
#include <lockstep/cli/setup/loss_choice.h>
#include <lockstep/cli/setup/model_choice.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/models/tasks.h>
#include <lockstep/runtime/supervision.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::cli {
namespace {

// Tries each metric on scores of the right shape, so that one that cannot work fails now and not after training.
void rehearse(const std::vector<Metric>& metrics, const TaskKind& task, int64_t outputs) {
  const at::Tensor scores = at::zeros({2, outputs});
  const bool like_scores =
      task.target == Target::values || task.target == Target::label_sets || task.target == Target::inputs;
  for (const Metric& each : metrics) each(scores, like_scores ? scores : at::zeros({2}, at::kLong));
}

enum class Predictions : uint8_t { automatic, always, never };

// Rank 0 gathers them all, and a score for each of a large vocabulary at each token is soon more than it can hold.
bool writes_predictions(const World& world, Predictions asked, const Data& data, const ModelShape& shape) {
  constexpr double most_bytes = 1 << 30;
  if (asked != Predictions::automatic) return asked == Predictions::always;
  const int64_t samples = std::max(data.valid ? data.valid->size() : 0, data.test ? data.test->size() : 0);
  const int64_t tokens = shape.scores_each_token() && shape.target != Target::next_item ? shape.sample.front() : 1;
  const double bytes =
      4 * static_cast<double>(samples) * static_cast<double>(tokens) * static_cast<double>(shape.outputs);
  if (bytes > most_bytes) {
    world.print("The predictions would take up to ", std::ceil(bytes / most_bytes),
                " GB, and are written only with --predictions always.");
  }
  return bytes <= most_bytes;
}

void record_settings(const Options& options, const ModelChoice& model, const Preprocessing& preprocessing,
                     OutputOptions& output) {
  output.settings = options.resolved();
  for (const char* key : {"output", "resume", "model-option"}) output.settings.erase(key);
  for (const char* key : {"task", "precision", "normalize"})
    output.identity[concat("--", key)] = output.settings.at(key);
  output.job_settings = {"encoding", "unchecked-model", "backend",   "bucket-size", "device",
                         "devices",  "in-memory",       "log-level", "prefetch",    "stall-timeout",
                         "threads",  "time-limit",      "trace",     "passes",      "activation-checkpointing",
                         "sharding", "silence-timeout", "cache",     "workers"};
  // Losses under other values of these could not be compared, and the best model would be picked by chance.
  for (const char* key : {"class-weights", "label-smoothing", "augment"})
    output.identity[concat("--", key)] = output.settings.contains(key) ? output.settings.at(key) : "";
  output.identity["--model"] = model.identity();
  if (output.settings.at("reproducible") == "true")
    output.identity["--threads, with --reproducible"] = output.settings.at("threads");
  for (const auto& [key, value] : model.options().resolved()) {
    output.settings[concat("model-option.", key)] = value;
    if (key != "recompute") output.identity[concat("--model-option ", key)] = value;
  }
  output.metadata[Preprocessing::metadata_key] = preprocessing.to_text();
  if (!model.graph_digest().empty()) output.metadata[ModelChoice::graph_key] = model.graph_digest();
  if (model.wiring() && !model.facts().complex_weights.empty())
    output.metadata["lockstep.complex"] = join(model.facts().complex_weights, "\n");
  if (!model.job().empty()) output.metadata["lockstep.job"] = model.job();
}

// The first layer's random weights go by the place of each input, so the order is part of the run.
void print_inputs(const World& world, const std::vector<std::string>& names) {
  constexpr size_t most = 8;
  if (names.size() < 2) return;
  world.print("Inputs:  ", printable(join(std::span(names).first(std::min(most, names.size())))),
              names.size() > most ? concat(" and ", names.size() - most, " more") : "",
              ", in this order, which decides their initial weights");
}

/// All that the options ask for. Whatever is wrong with them is refused here, before any rank has started.
struct Choices {
  explicit Choices(Options& options)
      : model(options),
        trainer(trainer_options(options, model.task())),
        data(data_options(options, model.task())),
        loss(options, model.task()),
        initial_weights(options),
        world(world_options(options)),
        level(console_level(options)),
        predictions(options.choice<Predictions>(
            "predictions",
            {{"auto", Predictions::automatic}, {"always", Predictions::always}, {"never", Predictions::never}})),
        tf32(options.flag("tf32")) {
    options.refuse_unused();
  }

  ModelChoice model;
  TrainerOptions trainer;
  DataOptions data;
  LossChoice loss;
  InitialWeights initial_weights;
  WorldOptions world;
  Level level;
  Predictions predictions;
  bool tf32;
};

Data read_data(World& world, Choices& chosen, InheritedRun& inherited, Options& options) {
  chosen.model.ask_of(chosen.data);
  chosen.data.count_classes = chosen.loss.needs_class_counts();
  inherited.hand_down(chosen.data, options);
  Data data = load_data(world, chosen.data);
  set_console_level(chosen.level);
  return data;
}

std::unique_ptr<Task> build_task(World& world, Choices& chosen, const Data& data) {
  const TaskKind& kind = chosen.model.task();
  world.seed(derive_seed(chosen.trainer.loader.seed, Stream::model));
  const Model model = with_cross_entropy(chosen.model.build(world, data, chosen.trainer), chosen.loss.for_data(data));
  rehearse(chosen.trainer.metrics, kind, chosen.model.shape(data.preprocessing).outputs);
  std::unique_ptr<Task> task = make_task(model, kind.target);
  chosen.model.fit_to(world, data, *task, chosen.trainer);
  chosen.trainer.optimizer.share_weights = chosen.trainer.frozen_weights_are_constant = model.leaves_weights_alone;
  return task;
}

}  // namespace

void train(Options options, const std::string& program, const std::vector<std::string>& words) {
  // Options
  const OptionSpelling spelling(options.spelling());
  Choices chosen(options);
  const TaskKind& kind = chosen.model.task();
  World world(chosen.world);
  if (chosen.tf32 && !world.device().is_cuda())
    throw InputError("--tf32 is for GPUs, and this job runs on CPUs. Drop it.");
  allow_tf32(chosen.tf32);
  set_console_level(world.is_main() ? chosen.level : Level::error);  // Every node reads the data, and would warn alike.
  chosen.model.load(world, chosen.trainer);
  InheritedRun inherited(world, chosen.initial_weights, chosen.trainer.output);
  if (!chosen.initial_weights.source.empty() && !chosen.model.job().empty())
    on_main(world, [&] { require_same_meaning(chosen.initial_weights.source, options.text("model")); });
  inherited.keep_settings(options);
  if (detail::Supervision::of_process()) options.assume("checkpoint-every", "auto");
  chosen.trainer = trainer_options(options, kind);

  // Data
  const Data data = read_data(world, chosen, inherited, options);

  // Model
  const std::unique_ptr<Task> task = build_task(world, chosen, data);
  if (!inherited.resumes()) chosen.model.refuse_doubtful(world, data, chosen.trainer);

  // Loop
  chosen.trainer.evaluation.write_predictions =
      writes_predictions(world, chosen.predictions, data, chosen.model.shape(data.preprocessing));
  OutputOptions& output = chosen.trainer.output;
  output.metadata = inherited.metadata();
  record_settings(options, chosen.model, data.preprocessing, output);
  output.resume_command = [&](const std::filesystem::path& folder) {
    return resume_command(as_launched(program, world.size()), words, folder);
  };
  Trainer trainer(world, *task, std::move(chosen.trainer));
  inherited.load_initial_weights(task->weights());
  world.print("Data:    ", describe_data(data, kind));
  if (options.given("train") && kind.target != Target::next_item && !data.preprocessing.graphs)
    print_inputs(world, data.preprocessing.inputs);
  trainer.fit(data.train, data.valid, data.test);
}

}  // namespace lockstep::cli
