#include <nlohmann/json.hpp>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/checkpoint/hub_weights.h>
#include <lockstep/io/files.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/io/inspection.h>
#include <lockstep/io/run_folder.h>
#include <lockstep/io/weights.h>

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedRun, settings, identity, metadata)

namespace {

namespace fs = std::filesystem;

Settings texts_under(const std::string& prefix, const detail::Manifest& manifest) {
  Settings texts;
  for (const auto& [name, value] : manifest.values) {
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr && name.starts_with(prefix)) texts[name.substr(prefix.size())] = *text;
  }
  return texts;
}

SavedRun of_checkpoint(const detail::Manifest& manifest) {
  return {.settings = manifest.settings,
          .identity = texts_under("trainer/identity/", manifest),
          .metadata = texts_under("trainer/metadata/", manifest)};
}

Settings settings_in(const fs::path& folder) {
  const detail::RunFolder files(folder);
  const std::string text = files.holds_run() ? files.read("config.yaml") : "";
  return text.empty() ? Settings() : detail::from_yaml(text, detail::quote_path(folder / "config.yaml"));
}

std::optional<SavedRun> find(const fs::path& source) {
  std::error_code unreadable;
  if (fs::is_regular_file(source, unreadable))
    return SavedRun{.settings = settings_in(source.parent_path()), .metadata = detail::open_weights(source).metadata};
  if (!fs::is_directory(source, unreadable)) return std::nullopt;
  if (detail::is_checkpoint(source)) return of_checkpoint(detail::read_manifest(source));

  const std::vector<detail::StoredCheckpoint> checkpoints = detail::checkpoints_of(source).newest_first();
  if (checkpoints.empty())
    return detail::RunFolder(source).holds_run() ? find(detail::weights_named(source, "last")) : std::nullopt;
  return of_checkpoint(checkpoints.front().manifest);
}

}  // namespace

std::optional<SavedRun> read_saved_run(World& world, const fs::path& source) {
  const SlowPhase phase("looking at an earlier run");
  const std::string packed = on_main(world, [&] {
    std::string bytes;
    if (const std::optional<SavedRun> run = find(source)) nlohmann::json::to_msgpack(*run, bytes);
    return bytes;
  });
  if (packed.empty()) return std::nullopt;
  return nlohmann::json::from_msgpack(packed).get<SavedRun>();
}

std::optional<fs::path> final_weights(const fs::path& folder) {
  const std::optional<detail::Summary> summary = detail::parse_summary(detail::RunFolder(folder).read("summary.json"));
  if (!summary) return std::nullopt;
  return folder / fs::path(summary->tested_weights).filename();
}

std::string digest_of_weights(World& world, const fs::path& source) {
  const SlowPhase phase("loading weights");
  return on_main(world, [&] {
    detail::Checksum checksum;
    for (const auto& [name, unread] : detail::open_weights(source).tensors) {
      const at::Tensor values = detail::read_values(unread);
      checksum.add(concat(name, values.sizes()));
      checksum.add(values.const_data_ptr(), values.nbytes());
    }
    return checksum.hex();
  });
}

}  // namespace lockstep
