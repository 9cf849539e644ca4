#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/io/checkpoint/hub_weights.h>
#include <lockstep/io/files.h>

namespace lockstep::detail {
namespace {

bool is_shard_index(const fs::path& file) { return file.extension() == ".json"; }

std::map<std::string, std::string> shard_of_each_tensor(const fs::path& index) {
  try {
    return nlohmann::json::parse(read_text_file(index)).at("weight_map");
  } catch (const nlohmann::json::exception&) {
    throw InputError(quote_path(index), " is no index of safetensors files, as it has no weight_map. ",
                     "Name the model's folder, or its model.safetensors.index.json.");
  }
}

// Without what PEFT's wrappers add, and with today's names for a layer norm's weights.
std::string plain_name(std::string name) {
  static const std::vector<std::pair<std::string, std::string>> changes{
      {"base_model.model.", ""},  {".base_layer.", "."},
      {".modules_to_save.", "."}, {"LayerNorm.gamma", "LayerNorm.weight"},
      {".default.", "."},         {"LayerNorm.beta", "LayerNorm.bias"}};
  for (const auto& [from, to] : changes) {
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  }
  return name.ends_with(".default") ? name.substr(0, name.rfind('.')) : name;
}

std::string without_first_module(const std::string& name) { return name.substr(name.find('.') + 1); }

}  // namespace

std::optional<fs::path> find_hub_weights(const fs::path& source) {
  std::error_code unreadable;
  if (!fs::is_directory(source, unreadable))
    return is_shard_index(source) || is_adapter(source) ? std::optional(source) : std::nullopt;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"}) {
    if (fs::exists(source / name, unreadable)) return source / name;
  }
  if (fs::exists(source / "config.json", unreadable)) {
    throw InputError(quote_path(source), " has no model.safetensors. Load the model with Transformers, and write it ",
                     "again with save_pretrained.");
  }
  return std::nullopt;
}

NamedTensorFile read_hub_weights(const fs::path& file) {
  if (!is_shard_index(file)) return read_safetensors(file);
  std::map<std::string, TensorMap> shards;
  NamedTensorFile all;
  for (const auto& [name, shard] : shard_of_each_tensor(file)) {
    const fs::path path = file.parent_path() / fs::path(shard).filename();
    if (!shards.contains(shard)) shards[shard] = read_safetensors(path).tensors;
    if (!shards[shard].contains(name))
      throw InputError(quote_path(path), " lacks ", quote(name), ", which its index lists. Copy the folder again.");
    all.tensors[name] = shards[shard][name];
  }
  return all;
}

// A model with a head keeps its body in a module, such as `bert`. Either side may be without that.
TensorMap with_models_names(const TensorMap& stored, const TensorMap& model) {
  std::map<std::string, std::string> by_plain_name;
  std::multimap<std::string, std::string> by_inner_name;
  for (const auto& [name, values] : model) {
    by_plain_name.emplace(plain_name(name), name);
    by_inner_name.emplace(without_first_module(plain_name(name)), name);
  }
  const auto in_model = [&](const std::string& name) -> std::string {
    const std::string plain = plain_name(name);
    if (model.contains(name)) return name;
    if (by_plain_name.contains(plain)) return by_plain_name.at(plain);
    if (by_inner_name.count(plain) == 1) return by_inner_name.find(plain)->second;
    const auto bare = by_plain_name.find(without_first_module(plain));
    return bare != by_plain_name.end() ? bare->second : name;
  };
  TensorMap renamed;
  for (const auto& [name, values] : stored) {
    const std::string wanted = in_model(name);
    renamed[stored.contains(wanted) || renamed.contains(wanted) ? name : wanted] = values;
  }
  return renamed;
}

}  // namespace lockstep::detail
