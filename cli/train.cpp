#include <lockstep/cli/arguments.h>
#include <lockstep/cli/train.h>
#include <lockstep/cli/translate.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::cli {
namespace {

struct InitialWeights {
  std::string source;
  LoadOptions how;
};

InitialWeights initial_weights(Options& options) {
  InitialWeights chosen{.source = options.path("init-from")};
  if (!chosen.source.empty()) {
    chosen.how = {.partial = options.flag("init-partial"), .strip_prefix = options.text("init-strip-prefix")};
  }
  return chosen;
}

// A whole trained model must see data as it did in training. A part of one starts afresh.
std::optional<Preprocessing> inherited_preprocessing(World& world, const InitialWeights& initial,
                                                     const DataOptions& data, Options& options) {
  if (initial.source.empty() || initial.how.partial) return std::nullopt;
  const std::string saved =
      on_main(world, [&] { return read_weights(initial.source).metadata[Preprocessing::metadata_key]; });
  if (saved.empty()) return std::nullopt;
  Preprocessing inherited = Preprocessing::from_text(saved);
  if (!data.label.empty()) inherited.label = data.label;
  if (!data.inputs.empty()) inherited.inputs = data.inputs;
  const std::string normalize = inherited.scaling.mean.empty() ? "none" : "standard";
  options.assume("normalize", normalize);
  if (options.text("normalize") != normalize) {
    throw InputError(quote(initial.source), " was trained with --normalize ", normalize,
                     ". Use that, or take its weights alone with --init-partial.");
  }
  return inherited;
}

// Tries each metric on scores of the right shape, so that one that cannot work fails now and not after training.
void rehearse(const std::vector<Metric>& metrics, const TaskKind& task, int64_t outputs) {
  const at::Tensor scores = at::zeros({2, outputs});
  for (const Metric& each : metrics) each(scores, task.target == Target::classes ? at::zeros({2}, at::kLong) : scores);
}

void require_batch_norm(const Task& task) {
  for (const auto& [name, buffer] : task.weights().buffers) {
    if (name.ends_with("running_mean")) return;
  }
  throw InputError(
      "--sync-batch-norm has no effect, as the model has no batch norm. The cnn has one with "
      "--model-option batch-norm=true.");
}

void record_settings(const Options& options, const ModelOptions& model, const Preprocessing& preprocessing,
                     OutputOptions& output) {
  output.settings = options.resolved();
  for (const char* key : {"output", "resume", "model-option"}) output.settings.erase(key);
  for (const char* key : {"model", "task", "precision", "normalize"})
    output.identity[concat("--", key)] = output.settings.at(key);
  for (const auto& [key, value] : model.resolved()) {
    output.settings[concat("model-option.", key)] = value;
    output.identity[concat("--model-option ", key)] = value;
  }
  output.metadata[Preprocessing::metadata_key] = preprocessing.to_text();
}

void describe(const World& world, const Data& data, Target target) {
  const auto size = [](const DataPointer& part) { return part ? part->size() : 0; };
  const Preprocessing& learnt = data.preprocessing;
  const std::string outputs =
      target == Target::classes ? concat(learnt.outputs, " classes") : counted(learnt.outputs, "target");
  world.print("Data:    ", size(data.train), " training, ", size(data.valid), " validation and ", size(data.test),
              " test samples of shape [", join(learnt.sample_shape), "]; ", outputs, " from ", quote(learnt.label));
}

}  // namespace

void train(Options options, const std::string& program, const std::vector<std::string>& words) {
  const TaskKind kind = task_kind(options);
  TrainerOptions trainer_choices = trainer_options(options, kind);
  DataOptions data_choices = data_options(options, kind, trainer_choices);
  const ModelOptions::Values model_values = model_option_values(options);
  ModelOptions model_choices(model_values);
  if (kind.target == Target::classes && model_values.contains("classes"))
    data_choices.classes = model_choices.size("classes", 0);
  const std::string model_name = options.text("model");
  const InitialWeights initial = initial_weights(options);
  const WorldOptions world_choices = world_options(options);
  const auto level = options.choice<Level>(
      "log-level",
      {{"debug", Level::debug}, {"info", Level::info}, {"warning", Level::warning}, {"error", Level::error}});
  options.refuse_unused();

  World world(world_choices);
  set_console_level(world.is_main() ? level : Level::error);  // All ranks read the data, and would warn alike.
  data_choices.preprocessing = inherited_preprocessing(world, initial, data_choices, options);
  const Data data = [&] {
    const SlowPhase phase("loading the data");
    return load_data(data_choices);
  }();
  set_console_level(level);
  rehearse(trainer_choices.metrics, kind, data.preprocessing.outputs);

  world.seed(derive_seed(trainer_choices.loader.seed, Stream::model));
  const Model model = make_model(model_name, model_choices,
                                 {.sample = data.preprocessing.sample_shape, .outputs = data.preprocessing.outputs});
  SupervisedTask task(model, kind.objective);
  if (trainer_choices.sync_batch_norm) require_batch_norm(task);
  trainer_choices.optimizer.share_weights = model.leaves_weights_alone;
  record_settings(options, model_choices, data.preprocessing, trainer_choices.output);
  trainer_choices.output.resume_command = [&](const std::filesystem::path& output) {
    return resume_command(program, words, world.size(), output);
  };

  Trainer trainer(world, task, std::move(trainer_choices));
  if (!initial.source.empty()) {
    world.print("Weights: ", load_weights(world, task.weights(), initial.source, initial.how).summary());
  }
  describe(world, data, kind.target);
  trainer.fit(data.train, data.valid, data.test);
}

}  // namespace lockstep::cli
