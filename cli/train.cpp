#include <cmath>

#include <lockstep/cli/ancestry.h>
#include <lockstep/cli/arguments.h>
#include <lockstep/cli/data_flags.h>
#include <lockstep/cli/model_choice.h>
#include <lockstep/cli/train.h>
#include <lockstep/cli/translate.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/models/tasks.h>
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
                         "threads",  "time-limit",      "trace"};
  output.identity["--model"] = model.identity();
  if (output.settings.at("reproducible") == "true")
    output.identity["--threads, with --reproducible"] = output.settings.at("threads");
  for (const auto& [key, value] : model.options().resolved()) {
    output.settings[concat("model-option.", key)] = value;
    if (key != "recompute") output.identity[concat("--model-option ", key)] = value;
  }
  output.metadata[Preprocessing::metadata_key] = preprocessing.to_text();
  if (!model.graph_digest().empty()) output.metadata[ModelChoice::graph_key] = model.graph_digest();
}

// The first layer's random weights go by the place of each input, so the order is part of the run.
void print_inputs(const World& world, const std::vector<std::string>& names) {
  constexpr size_t most = 8;
  if (names.size() < 2) return;
  world.print("Inputs:  ", printable(join(std::span(names).first(std::min(most, names.size())))),
              names.size() > most ? concat(" and ", names.size() - most, " more") : "",
              ", in this order, which decides their initial weights");
}

}  // namespace

void train(Options options, const std::string& program, const std::vector<std::string>& words) {
  ModelChoice model_choice(options);
  const TaskKind& kind = model_choice.task();
  TrainerOptions trainer_choices = trainer_options(options, kind);
  DataOptions data_choices = data_options(options, kind);
  const InitialWeights initial(options);
  const WorldOptions world_choices = world_options(options);
  const Level level = console_level(options);
  const auto predictions = options.choice<Predictions>(
      "predictions",
      {{"auto", Predictions::automatic}, {"always", Predictions::always}, {"never", Predictions::never}});
  const bool tf32 = options.flag("tf32");
  options.refuse_unused();

  World world(world_choices);
  if (tf32 && !world.device().is_cuda()) throw InputError("--tf32 is for GPUs, and this job runs on CPUs. Drop it.");
  allow_tf32(tf32);
  set_console_level(world.is_main() ? level : Level::error);  // Every node reads the data, and would warn alike.
  Ancestry ancestry(world, initial, trainer_choices.output);
  ancestry.keep_settings(options);
  trainer_choices = trainer_options(options, kind);
  model_choice.ask_of(data_choices);
  ancestry.hand_down(data_choices, options);
  const Data data = load_data(world, data_choices);
  set_console_level(level);

  world.seed(derive_seed(trainer_choices.loader.seed, Stream::model));
  const Model model = model_choice.build(world, data, trainer_choices);
  const ModelShape shape = model_choice.shape(data.preprocessing);
  rehearse(trainer_choices.metrics, kind, shape.outputs);
  const std::unique_ptr<Task> task = make_task(model, kind.target);
  model_choice.fit_to(world, data, *task, trainer_choices);
  if (!ancestry.resumes()) model_choice.refuse_doubtful(data, trainer_choices);
  trainer_choices.optimizer.share_weights = model.leaves_weights_alone;
  trainer_choices.evaluation.write_predictions = writes_predictions(world, predictions, data, shape);
  trainer_choices.output.metadata = ancestry.metadata();
  record_settings(options, model_choice, data.preprocessing, trainer_choices.output);
  trainer_choices.output.resume_command = [&](const std::filesystem::path& output) {
    return resume_command(program, words, world.size(), output);
  };

  Trainer trainer(world, *task, std::move(trainer_choices));
  ancestry.load_initial_weights(task->weights());
  world.print("Data:    ", describe_data(data, kind));
  if (options.given("train") && kind.target != Target::next_item) print_inputs(world, data.preprocessing.inputs);
  trainer.fit(data.train, data.valid, data.test);
}

}  // namespace lockstep::cli
