#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/io/safetensors.h>

// Weights as Transformers and PEFT store them.
namespace lockstep::detail {

/// The index of shards, or the one file, that `source` is or that its folder holds. Nothing for any other source.
std::optional<std::filesystem::path> find_hub_weights(const std::filesystem::path& source);

NamedTensorFile read_hub_weights(const std::filesystem::path& file);

/// Whether that file has only the weights that PEFT trains.
inline bool is_adapter(const std::filesystem::path& file) { return file.filename() == "adapter_model.safetensors"; }

/// Gives the stored tensors the names that they have in `model`, as `from_pretrained` would.
TensorMap with_models_names(const TensorMap& stored, const TensorMap& model);

}  // namespace lockstep::detail
