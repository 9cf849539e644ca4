#include <algorithm>
#include <array>

#include <lockstep/cli/arguments.h>
#include <lockstep/cli/config_file.h>
#include <lockstep/cli/data_flags.h>
#include <lockstep/cli/model_choice.h>
#include <lockstep/cli/predict.h>
#include <lockstep/cli/prediction_table.h>
#include <lockstep/cli/translate.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/models/tasks.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* usage = "usage: train predict RUN FILE... --output FILE.csv|FILE.h5";

struct Run {
  fs::path folder;
  fs::path weights;
  GivenOptions settings;
};

// The weights are those that the run tested, unless a file in its folder is named.
Run find_run(const fs::path& path) {
  Run run{.folder = fs::is_directory(path) ? path : path.parent_path()};
  if (!fs::exists(path) || !fs::exists(run.folder / "config.yaml")) {
    throw InputError(quote(path.string()), " is neither a run's folder nor a file of weights in one; ", usage);
  }
  run.settings = read_config_file((run.folder / "config.yaml").string());
  const auto ema = run.settings.find("eval-ema");
  const bool averaged = ema != run.settings.end() && ema->second.back().text == "true";
  run.weights = path;
  if (fs::is_directory(path)) {
    run.weights /= fs::exists(path / "best.safetensors") ? "best.safetensors"
                                                         : (averaged ? "ema.safetensors" : "last.safetensors");
  }
  if (!fs::exists(run.weights))
    throw InputError("the run in ", quote(path.string()), " has no weights yet. Let it finish.");
  std::erase_if(run.settings, [](const auto& entry) {
    return entry.first != "model" && entry.first != "model-option" && entry.first != "task" &&
           entry.first != "precision";
  });
  return run;
}

GivenOptions typed_options(std::vector<std::string> words) {
  constexpr std::array<std::string_view, 19> allowed{"test",      "output",        "top",       "input",   "missing",
                                                     "format",    "delimiter",     "decimal",   "header",  "in-memory",
                                                     "precision", "batch-size",    "device",    "devices", "threads",
                                                     "backend",   "stall-timeout", "log-level", "model"};
  words.front() = "--test";
  GivenOptions typed = parse_arguments(words);
  for (const auto& [name, values] : typed) {
    if (std::ranges::count(allowed, name) > 0) continue;
    throw InputError("--", name, " has no effect on a prediction, which takes its settings from the run. Drop it.");
  }
  return typed;
}

fs::path output_file(Options& options) {
  fs::path file = options.text("output");
  if (file.empty()) throw InputError("--output is missing; ", usage);
  const std::string ending = lowercase(file.extension().string());
  if (ending != ".csv" && ending != ".h5" && ending != ".hdf5")
    options.refuse("output", "a name that ends in .csv or .h5");
  return file;
}

// Before the work, so that none is lost.
void require_room(const fs::path& file) {
  if (fs::exists(file))
    throw InputError(quote(file.string()), " exists already. Remove it, or choose another --output.");
  std::error_code problem;
  if (file.has_parent_path()) fs::create_directories(file.parent_path(), problem);
  if (problem)
    throw InputError("cannot write ", quote(file.string()), ": ", problem.message(), ". Choose another --output.");
}

Preprocessing saved_preprocessing(World& world, const fs::path& weights) {
  const std::string saved = on_main(world, [&] { return read_weights(weights).metadata[Preprocessing::metadata_key]; });
  if (saved.empty()) throw InputError(quote(weights.string()), " was not written by `train`. Name a run's folder.");
  return Preprocessing::from_text(saved);
}

}  // namespace

void predict(const std::vector<std::string>& words) {
  if (words.size() < 2 || words[0].starts_with("--") || words[1].starts_with("--")) throw InputError(usage);
  const Run run = find_run(words.front());
  Options options(typed_options(words), run.settings);
  ModelChoice model_choice(options);
  const TaskKind& kind = model_choice.task();
  DataOptions data_choices = reading_options(options);
  data_choices.test.files = files_of(options, "test");
  data_choices.target = kind.target;
  const fs::path output = output_file(options);
  const int64_t top =
      kind.target == Target::next_token || kind.target == Target::next_item ? options.integer("top") : 1;
  if (top < 1) options.refuse("top", "1 or more");
  const TrainerOptions trainer_choices{.loader = {.batch_size = options.optional_integer("batch-size")},
                                       .precision = chosen_precision(options)};
  const WorldOptions world_choices = world_options(options);
  const Level level = console_level(options);
  options.refuse_unused();

  World world(world_choices);
  set_console_level(world.is_main() ? level : Level::error);
  on_main(world, [&] { require_room(output); });
  Preprocessing& learnt = data_choices.preprocessing.emplace(saved_preprocessing(world, run.weights));
  if (!data_choices.inputs.empty()) learnt.inputs = data_choices.inputs;
  model_choice.ask_of(data_choices);
  const Unlabelled data = load_unlabelled(world, data_choices);

  const std::unique_ptr<Task> task = make_task(model_choice.build(learnt), kind.target, top);
  Trainer trainer(world, *task, trainer_choices);
  load_weights(world, task->weights(), run.weights);
  const at::Tensor results = trainer.predict(data.samples);
  const SlowPhase phase("writing the predictions");
  on_main(world, [&] {
    write_predictions(output, {.target = kind.target, .learnt = learnt, .data = data, .results = results});
  });
  world.print("Wrote the predictions of ", quote(run.weights.string()), " for ",
              counted(data.samples->size(), "sample"), " to ", quote(output.string()), ".");
}

}  // namespace lockstep::cli
