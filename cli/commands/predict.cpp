#include <algorithm>
#include <array>

#include <lockstep/cli/commands/predict.h>
#include <lockstep/cli/commands/prediction_table.h>
#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/config_file.h>
#include <lockstep/cli/options/data_options.h>
#include <lockstep/cli/options/training_options.h>
#include <lockstep/cli/setup/method_inputs.h>
#include <lockstep/cli/setup/model_choice.h>
#include <lockstep/collectives/gather.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/inspection.h>
#include <lockstep/models/tasks.h>
#include <lockstep/runtime/memory.h>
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
  // Any weights in the folder of a run that has no summary are from before its latest start.
  run.weights = fs::is_directory(path) ? final_weights(path).value_or("") : path;
  if (!fs::exists(run.weights)) {
    throw InputError("the run in ", quote(path.string()),
                     " is unfinished, and has no weights yet from its latest start. ",
                     "Let it finish, or start it again; or name a file of weights in its folder.");
  }
  std::erase_if(run.settings, [](const auto& entry) {
    return entry.first != "model" && entry.first != "model-option" && entry.first != "task" &&
           entry.first != "precision" && entry.first != "passes" && entry.first != "sharding" &&
           entry.first != "ignore";
  });
  return run;
}

GivenOptions typed_options(std::vector<std::string> words) {
  constexpr std::array<std::string_view, 30> allowed{
      "silence-timeout", "method",    "ignore",        "cache",     "workers",   "passes",     "encoding", "quotes",
      "max-length",      "pad-token", "test",          "output",    "top",       "input",      "missing",  "format",
      "delimiter",       "decimal",   "header",        "in-memory", "precision", "batch-size", "device",   "devices",
      "threads",         "backend",   "stall-timeout", "log-level", "model",     "sharding"};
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

Settings saved_metadata(World& world, const fs::path& weights) {
  Settings metadata = read_saved_run(world, weights).value_or(SavedRun()).metadata;
  if (!metadata.contains(Preprocessing::metadata_key))
    throw InputError(quote(weights.string()), " was not written by `train`. Name a run's folder.");
  return metadata;
}

// Weights that name no graph are held to their checkpoint's archive, unless the user vouches for another.
void require_own_graph(World& world, const Run& run, const Settings& metadata, const ModelChoice& model, bool named) {
  bool same = true;
  if (const auto graph = metadata.find(ModelChoice::graph_key); graph != metadata.end()) {
    same = graph->second == model.graph_digest();
  } else if (!named) {
    const Settings identity = read_saved_run(world, run.folder).value_or(SavedRun()).identity;
    same = !identity.contains("--model") || identity.at("--model") == model.identity();
  }
  if (same) return;
  throw InputError("the model's archive has changed since the run in ", quote(run.folder.string()),
                   " was trained, so its predictions would be others. Name the archive that it had with --model.");
}

/// Keeps of each batch only what is to be written, and that of all the model's outputs.
class PredictionTask final : public Task {
 public:
  PredictionTask(Model model, Target target, int64_t choices, const Preprocessing& learnt, fs::path file)
      : target_(target),
        each_element_(model.scores_each_step || model.scores_each_node),
        learnt_(learnt),
        file_(std::move(file)) {
    add_module("", model.module);
    model.forward = [this, forward = std::move(model.forward)](const ModelRequest& request) {
      ModelOutput output = forward(request);
      latest_ = output.more;
      return output;
    };
    task_ = make_task(std::move(model), target, choices);
  }

  at::Tensor prediction_step(const MicroBatch& micro) override {
    const at::Tensor results = task_->prediction_step(micro);
    for (const auto& [name, values] : latest_) {
      const bool is_of_nodes = learnt_.graphs && values.dim() > 2;
      require_place_for(name, file_, each_element_ || is_of_nodes ? Target::tags : target_);
      if (values.size(0) != micro.size()) {
        throw InputError("the model's output ", quote(name),
                         " has no row for each sample. Export it without that one.");
      }
      const at::ScalarType type = at::isReducedFloatingType(values.scalar_type()) ? at::kFloat : values.scalar_type();
      more_[name].push_back({.position = micro.position, .values = values.to(at::kCPU, type, false, /*copy=*/true)});
    }
    if (learnt_.graphs || each_element_) {
      lengths_.push_back({.position = micro.position,
                          .values = learnt_.graphs ? micro.on_host.at("x") : micro.on_host.at("mask").sum(1)});
    }
    return only_what_is_written(file_, target_, learnt_, results);
  }

  std::string obstacle_to_sharding() const override { return task_->obstacle_to_sharding(); }

  /// On rank 0, which has had a batch in any case. Collective.
  TensorMap more_outputs(World& world) {
    std::vector<std::string> names;
    for (const auto& [name, rows] : more_) names.push_back(name);
    TensorMap all;
    for (const std::string& name : split(broadcast_bytes(world, join(names, "\n")), '\n'))
      all[name] = gather_for_metrics(world, more_[name], {.root = 0});
    return all;
  }

  /// The same for the counts of the samples' steps or nodes.
  at::Tensor lengths(World& world) const { return gather_for_metrics(world, lengths_, {.root = 0}); }
  bool scores_each_element() const { return each_element_; }

 private:
  Target target_;
  bool each_element_;
  const Preprocessing& learnt_;
  fs::path file_;
  std::unique_ptr<Task> task_;
  TensorMap latest_;
  std::vector<Rows> lengths_;
  std::map<std::string, std::vector<Rows>> more_;
};

}  // namespace

void predict(const std::vector<std::string>& words) {
  if (words.size() < 2 || words[0].starts_with("--") || words[1].starts_with("--")) throw InputError(usage);
  const Run run = find_run(words.front());
  const GivenOptions typed = typed_options(words);
  Options options(typed, run.settings);
  const std::string method = options.text("method");
  ModelChoice model_choice(options, method);
  const TaskKind& kind = model_choice.task();
  DataOptions data_choices = reading_options(options);
  data_choices.test.files = files_of(options, "test");
  data_choices.target = kind.target;
  data_choices.max_length = options.optional_integer("max-length");
  data_choices.pad_token = options.optional_integer("pad-token");
  const fs::path output = output_file(options);
  const int64_t top =
      kind.target == Target::next_token || kind.target == Target::next_item ? options.integer("top") : 1;
  if (top < 1) options.refuse("top", "1 or more");
  const TrainerOptions trainer_choices{.loader = {.batch_size = options.optional_integer("batch-size")},
                                       .precision = chosen_precision(options),
                                       .sharding = chosen_sharding(options)};
  const WorldOptions world_choices = world_options(options);
  const Level level = console_level(options);
  options.refuse_unused();

  World world(world_choices);
  set_console_level(world.is_main() ? level : Level::error);
  on_main(world, [&] { require_room(output); });
  model_choice.load(world, trainer_choices.sharding);
  const Settings metadata = saved_metadata(world, run.weights);
  require_own_graph(world, run, metadata, model_choice, typed.contains("model") || typed.contains("precision"));
  Preprocessing& learnt =
      data_choices.preprocessing.emplace(Preprocessing::from_text(metadata.at(Preprocessing::metadata_key)));
  if (!data_choices.inputs.empty()) learnt.inputs = data_choices.inputs;
  model_choice.ask_of(data_choices);
  if (method != "forward") fit_inputs_to_method(world, options.text("model"), model_choice, data_choices);
  if (learnt.graphs) data_choices.normalize = Normalize::none;
  const Unlabelled data = load_unlabelled(world, data_choices);

  if (lowercase(output.extension().string()) != ".csv" && kind.has_classes()) {
    require_memory(2 * 4 * static_cast<double>(data.samples->size()) * static_cast<double>(learnt.outputs),
                   concat("the scores of ", counted(data.samples->size(), "sample")),
                   "Write a CSV file, or predict in parts.");
  }

  const std::string name_of_scores = model_choice.name_of_scores();
  PredictionTask task(model_choice.build(learnt), kind.target, top, learnt, output);
  Trainer trainer(world, task, trainer_choices);
  load_weights(world, task.weights(), run.weights);
  const Predicted predicted{.target = kind.target,
                            .learnt = learnt,
                            .data = data,
                            .results = trainer.predict(data.samples),
                            .name_of_results = name_of_scores,
                            .more = task.more_outputs(world),
                            .lengths = task.lengths(world),
                            .each_element = task.scores_each_element()};
  const SlowPhase phase("writing the predictions");
  on_main(world, [&] { write_predictions(output, predicted); });
  world.print("Wrote the predictions of ", quote(run.weights.string()), " for ",
              counted(data.samples->size(), "sample"), " to ", quote(output.string()), ".");
}

}  // namespace lockstep::cli
