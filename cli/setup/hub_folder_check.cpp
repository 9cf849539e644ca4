#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/cli/setup/hub_folder_check.h>
#include <lockstep/io/files.h>

namespace lockstep::cli {
namespace {

using nlohmann::json;

// Empty if there is no such file.
json settings_in(const std::filesystem::path& file) {
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable)) return json::object();
  json settings = json::parse(read_text_file(file), nullptr, /*allow_exceptions=*/false);
  return settings.is_object() ? settings : json::object();
}

std::vector<std::string> classes_in(const json& config) {
  const json names = config.value("id2label", json::object());
  std::vector<std::string> classes;
  while (names.contains(concat(classes.size()))) classes.push_back(lowercase(names[concat(classes.size())].dump()));
  return classes;
}

}  // namespace

void require_same_meaning(const std::filesystem::path& weights, const std::filesystem::path& archive) {
  const std::filesystem::path given = std::filesystem::is_directory(weights) ? weights : weights.parent_path();
  const std::filesystem::path own = archive.parent_path() / "pretrained";
  const json adapter = settings_in(given / "adapter_config.json");
  const json own_adapter = settings_in(own / "adapter_config.json");
  for (const char* key : {"r", "lora_alpha", "alpha_pattern", "use_rslora", "use_dora"}) {
    if (!adapter.contains(key) || !own_adapter.contains(key) || adapter[key] == own_adapter[key]) continue;
    throw InputError("the adapter in ", quote(given.string()), " has ", key, " = ", printable(adapter[key].dump()),
                     ", and the job has ", printable(own_adapter[key].dump()),
                     ". Prepare the job with the adapter's --lora and --lora-alpha.");
  }
  const std::vector<std::string> classes = classes_in(settings_in(given / "config.json"));
  const std::vector<std::string> own_classes = classes_in(settings_in(own / "config.json"));
  if (classes != own_classes && std::ranges::is_permutation(classes, own_classes)) {
    throw InputError(quote(given.string()), " has the job's classes in another order. Give that folder to ",
                     "`lockstep prepare` as the model, and the job takes its order.");
  }
}

}  // namespace lockstep::cli
