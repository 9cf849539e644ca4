#include <algorithm>

#include <lockstep/cli/arguments.h>
#include <lockstep/cli/inspect.h>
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
  const NamedTensorFile file = read_safetensors(path);
  world.print(printable(path.string()), ": safetensors, ", counted(std::ssize(file.tensors), "tensor"));
  for (const auto& [name, values] : file.tensors)
    world.print("  ", printable(name), "  ", values.scalar_type(), ' ', values.sizes());
  for (const auto& [key, value] : file.metadata) world.print("  metadata ", quote(key), ": ", quote(value));
}

void export_weights(const World& world, const std::filesystem::path& source, const std::string& part,
                    const std::filesystem::path& target) {
  if (!std::filesystem::is_directory(source))
    throw InputError("--export takes the weights of a checkpoint, and ", quote(source.string()), " is none.");
  if (std::filesystem::exists(target))
    throw InputError(quote(target.string()), " exists already. Remove it, or --export to another name.");
  const NamedTensorFile weights = read_weights(source, part == "best" ? "best/model" : part);
  write_safetensors(target, weights);
  world.print("Wrote ", counted(std::ssize(weights.tensors), "tensor"), " to ", quote(target.string()), ".");
}

}  // namespace

void inspect(const std::vector<std::string>& words) {
  constexpr const char* usage = "usage: train inspect PATH [--export FILE.safetensors [--part model|best|NAME]]";
  if (words.empty() || words.front().starts_with("--")) throw InputError(usage);
  std::map<std::string, std::string> flags =
      parse_subcommand({words.begin() + 1, words.end()}, {"export", "part"}, usage);
  if (flags.contains("part") && !flags.contains("export"))
    throw InputError("--part has no effect without --export; ", usage);
  flags.try_emplace("part", "model");

  World world({.device = DeviceChoice::cpu});
  const SlowPhase phase("inspecting");
  on_main(world, [&] {
    if (flags.contains("export")) {
      export_weights(world, words.front(), flags.at("part"), flags.at("export"));
    } else if (std::filesystem::is_directory(words.front())) {
      list_checkpoints(world, words.front());
    } else {
      list_weights(world, words.front());
    }
    return "";
  });
}

}  // namespace lockstep::cli
