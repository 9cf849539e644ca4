#include <algorithm>

#include <lockstep/cli/commands/inspect.h>
#include <lockstep/cli/commands/memory_report.h>
#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/config_file.h>
#include <lockstep/cli/options/data_options.h>
#include <lockstep/cli/options/training_options.h>
#include <lockstep/cli/setup/model_choice.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/inspection.h>

namespace lockstep::cli {
namespace {

void list_checkpoints(const World& world, const std::filesystem::path& path) {
  const std::vector<CheckpointReport> reports = inspect_checkpoints(path);
  std::vector<std::string> damage;
  for (const CheckpointReport& report : reports) {
    if (!report.damage.empty()) damage.push_back(report.damage);
    world.print(printable(report.path.string()), ": ",
                report.damage.empty() ? concat("whole; step ", report.step, ", save number ", report.sequence,
                                               ", format version ", report.format_version, ", ",
                                               counted(report.bytes, "byte"), " in ", counted(report.shards, "shard"))
                                      : "DAMAGED");
  }
  if (!damage.empty()) throw InputError(join(damage, "; "), ". A resume uses the newest checkpoint that is whole.");

  const CheckpointReport& newest = reports.back();
  world.print("\nSettings at step ", newest.step, ":");
  for (const auto& [name, value] : newest.settings) world.print("  ", printable(name), ": ", printable(trim(value)));
  world.print("\nTensors:");
  for (const auto& [name, type, shape] : newest.tensors)
    world.print("  ", printable(name), "  ", type, " [", join(shape), "]");
}

void list_weights(const World& world, const std::filesystem::path& path) {
  const NamedTensorFile file = detail::open_weights(path);
  world.print(printable(path.string()), ": safetensors, ", counted(std::ssize(file.tensors), "tensor"));
  for (const auto& [name, values] : file.tensors)
    world.print("  ", printable(name), "  ", values.scalar_type(), ' ', values.sizes());
  for (const auto& [key, value] : file.metadata) world.print("  metadata ", quote(key), ": ", quote(value));
}

void list_exported(const World& world, const std::filesystem::path& path, Options& options) {
  const ExportedFacts facts = inspect_exported(path);
  world.print(printable(path.string()), ": an exported model (", facts.versions, ") with ",
              counted(facts.parameters, "parameter"));
  for (const ExportedTensor& input : facts.inputs) {
    world.print("  input ", printable(input.name), ": ", input.describe(),
                input.vocabulary ? concat(", ids below ", *input.vocabulary) : "");
  }
  for (const std::string& argument : facts.fixed_arguments) world.print("  fixed argument ", argument);
  for (const ExportedTensor& output : facts.outputs)
    world.print("  output ", printable(output.name), ": ", output.describe());
  for (const std::string& method : facts.methods) world.print("  method ", printable(method));
  for (const std::vector<std::string>& names : facts.ties) world.print("  tied: ", printable(join(names, " = ")));
  world.print("  training: ", facts.cannot_train.empty() ? "with its graph" : facts.cannot_train);
  world.print("  evaluation: ", !facts.cannot_evaluate.empty()
                                    ? facts.cannot_evaluate
                                    : (facts.from_companion ? "with a graph of its own" : "with the same graph"));
  for (const std::string& problem : facts.unsupported) world.print("  unsupported: ", problem);
  if (!facts.unsupported.empty())
    throw InputError(quote(path.string()), " cannot be run, for what is listed as unsupported.");
  const ExportedModel model(
      path, storage_type(chosen_precision(options)),
      {.activation_checkpointing = options.flag("activation-checkpointing"), .leave_weights_unread = true});
  std::optional<Wiring> wiring;
  try {
    wiring.emplace(model, Target::classes);
  } catch (const InputError&) {  // A program of one's own can still run it, for all its outputs.
    wiring.reset();
  }
  for (const std::string& line : wiring ? wiring->describe_passes() : model.describe_passes({}))
    world.print("  pass ", line);
  constexpr int64_t usual_length = 512;
  const int64_t length = options.optional_integer("max-length")
                             .value_or(std::min(usual_length, wiring ? wiring->longest().value_or(usual_length) : 1));
  world.print(join(memory_report(options, task_kind(options), wiring ? wiring->size(length) : model.size({}, length),
                                 length, !facts.writes_parameters && !facts.writes_buffers),
                   "\n"));
}

void export_weights(const World& world, const std::filesystem::path& source, const std::string& part,
                    const std::filesystem::path& target) {
  if (!std::filesystem::is_directory(source))
    throw InputError("--export takes the weights of a checkpoint, and ", quote(source.string()), " is none.");
  if (std::filesystem::exists(target))
    throw InputError(quote(target.string()), " exists already. Remove it, or --export to another name.");
  const NamedTensorFile weights = detail::open_weights(source, part == "best" ? "best/model" : part);
  write_safetensors(target, weights);
  world.print("Wrote ", counted(std::ssize(weights.tensors), "tensor"), " to ", quote(target.string()), ".");
}

// A safetensors file of samples has an `x`, or flags that say what it has.
bool holds_weights(const std::filesystem::path& path, bool has_flags) {
  if (path.string().ends_with(".safetensors.index.json")) return true;
  const std::optional<std::vector<std::string>> names = safetensors_names(path);
  const auto is_input = [](const std::string& name) { return lowercase(name) == "x" || name == "input_ids"; };
  return names && !has_flags && std::ranges::none_of(*names, is_input);
}

std::string shortened(const std::vector<std::string>& names) {
  constexpr size_t most = 12;
  if (names.size() <= most) return printable(join(names));
  return concat(printable(join(std::span(names).first(most))), " and ", names.size() - most, " more");
}

void inspect_data(std::vector<std::string> words) {
  words.insert(words.begin(), "--train");
  Options options = read_options(words);
  ModelChoice model(options);
  const TaskKind& kind = model.task();
  DataOptions how = data_options(options, kind);
  World world({.device = DeviceChoice::cpu});
  const SlowPhase phase("inspecting");
  world.print(on_main(world, [&] { return join(describe_fields(how), "\n"); }));
  world.print("\nWith --task ", options.text("task"), " and --model ", printable(options.text("model")), ":");
  try {
    model.load(world, Sharding::full);  // That leaves the weights unread.
    model.ask_of(how);
    const Data data = load_data(world, how);
    const Preprocessing& learnt = data.preprocessing;
    world.print("  ", describe_data(data, kind), "\n  inputs: ", shortened(learnt.inputs));
    for (const Category& each : learnt.categories) {
      world.print("  categories of ", printable(learnt.inputs.at(static_cast<size_t>(each.input))),
                  each.embedded ? ", embedded: " : ": ", shortened(each.names));
    }
    if (!learnt.class_names.empty()) world.print("  classes: ", shortened(learnt.class_names));
    if (!learnt.vocabulary.empty()) world.print("  vocabulary: ", shortened(learnt.vocabulary));
    if (options.given("ranks")) {
      const int64_t length = learnt.max_length > 0 ? learnt.sample_shape.front() : 1;
      world.print(join(memory_report(options, kind, model.size(learnt), length, model.can_be_sharded()), "\n"));
    }
  } catch (const InputError& error) {
    world.print("  training would stop: ", error.what());
  }
}

void inspect_archive(std::vector<std::string> words) {
  const std::filesystem::path path = words.front();
  words.insert(words.begin(), "--model");
  Options options = read_options(words);
  World world({.device = DeviceChoice::cpu});
  const SlowPhase phase("inspecting");
  on_main(world, [&] { list_exported(world, path, options); });
}

}  // namespace

void inspect(const std::vector<std::string>& words) {
  constexpr const char* usage = "usage: train inspect PATH [--export FILE.safetensors [--part model|best|NAME]]";
  if (words.empty() || words.front().starts_with("--")) throw InputError(usage);
  const std::filesystem::path path = words.front();
  const bool exports = std::ranges::any_of(
      words, [](const std::string& word) { return word.starts_with("--export") || word.starts_with("--part"); });
  const bool is_folder = std::filesystem::is_directory(path);
  if (!exports && (is_folder ? is_folder_of_data(path) : !holds_weights(path, words.size() > 1))) {
    names_archive(path.string()) ? inspect_archive(words) : inspect_data(words);
    return;
  }
  std::map<std::string, std::string> flags =
      parse_subcommand({words.begin() + 1, words.end()}, {"export", "part"}, usage);
  if (flags.contains("part") && !flags.contains("export"))
    throw InputError("--part has no effect without --export; ", usage);
  flags.try_emplace("part", "model");

  World world({.device = DeviceChoice::cpu});
  const SlowPhase phase("inspecting");
  on_main(world, [&] {
    if (flags.contains("export")) {
      export_weights(world, path, flags.at("part"), flags.at("export"));
    } else if (std::filesystem::is_directory(path)) {
      list_checkpoints(world, path);
    } else {
      list_weights(world, path);
    }
  });
}

}  // namespace lockstep::cli
