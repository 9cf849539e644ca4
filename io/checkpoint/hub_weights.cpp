#include <iomanip>
#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/io/checkpoint/hub_weights.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/fence.h>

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

std::vector<TensorMap> cut_into_shards(const TensorMap& tensors, size_t shard_bytes) {
  std::vector<TensorMap> shards(1);
  size_t filled = 0;
  for (const auto& entry : tensors) {
    if (filled > 0 && filled + entry.second.nbytes() > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    filled += entry.second.nbytes();
    shards.back().insert(entry);
  }
  return shards;
}

std::string file_of_shard(const std::string& name, size_t number, size_t count) {
  return concat(name, '-', std::setfill('0'), std::setw(5), number, "-of-", std::setw(5), count, ".safetensors");
}

// The index goes first, so that a crash leaves none that lists the shards of two saves.
void remove_shards(const fs::path& index, const std::string& name) {
  if (!fs::exists(index)) return;
  const std::map<std::string, std::string> listed = shard_of_each_tensor(index);
  remove_file(index);
  for (const auto& [tensor, shard] : listed) {
    if (shard.starts_with(name + '-')) remove_file(index.parent_path() / fs::path(shard).filename());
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

std::string write_hub_weights(const fs::path& folder, const std::string& name, const NamedTensorFile& weights,
                              size_t shard_bytes) {
  std::string single = name + ".safetensors";
  std::string index = single + ".index.json";
  const std::vector<TensorMap> shards = cut_into_shards(weights.tensors, shard_bytes);
  remove_shards(folder / index, name);
  if (shards.size() == 1) {
    write_safetensors(folder / single, weights);
    return single;
  }
  nlohmann::json listing;
  size_t total = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file = file_of_shard(name, i + 1, shards.size());
    write_safetensors(folder / file, {.tensors = shards[i], .metadata = weights.metadata});
    for (const auto& [key, tensor] : shards[i]) {
      listing["weight_map"][key] = file;
      total += tensor.nbytes();
    }
  }
  listing["metadata"]["total_size"] = total;
  remove_file(folder / single);
  replace_file(folder / index, listing.dump(1) + '\n');
  return index;
}

fs::path weights_named(const fs::path& folder, const std::string& name) {
  const fs::path index = folder / (name + ".safetensors.index.json");
  std::error_code unreadable;
  return fs::exists(index, unreadable) ? index : folder / (name + ".safetensors");
}

NamedTensorFile open_hub_weights(const fs::path& file) {
  if (!is_shard_index(file)) return open_safetensors(file);
  std::map<std::string, TensorMap> shards;
  NamedTensorFile all;
  for (const auto& [name, shard] : shard_of_each_tensor(file)) {
    const fs::path path = file.parent_path() / fs::path(shard).filename();
    if (!shards.contains(shard)) {
      NamedTensorFile opened = open_safetensors(path);
      all.metadata.merge(opened.metadata);
      shards[shard] = std::move(opened.tensors);
    }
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
