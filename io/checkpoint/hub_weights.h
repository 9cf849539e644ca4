#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/io/safetensors.h>

// Weights as Transformers and PEFT store them.
namespace lockstep::detail {

/// The index of shards, or the one file, that `source` is or that its folder holds. Nothing for any other source.
std::optional<std::filesystem::path> find_hub_weights(const std::filesystem::path& source);

/// Its tensors are left unread. The metadata is that of the first shard.
NamedTensorFile open_hub_weights(const std::filesystem::path& file);

/// Writes `folder/name.safetensors`; or, if the tensors pass `shard_bytes`, shards and `name.safetensors.index.json`.
/// It removes the files of either kind that had that name, and returns the name of the one to read.
std::string write_hub_weights(const std::filesystem::path& folder, const std::string& name,
                              const NamedTensorFile& weights, size_t shard_bytes);
/// Whichever of those two the folder has.
std::filesystem::path weights_named(const std::filesystem::path& folder, const std::string& name);

/// Whether that file has only the weights that PEFT trains.
inline bool is_adapter(const std::filesystem::path& file) { return file.filename() == "adapter_model.safetensors"; }

/// Gives the stored tensors the names that they have in `model`, as `from_pretrained` would.
TensorMap with_models_names(const TensorMap& stored, const TensorMap& model);

}  // namespace lockstep::detail
