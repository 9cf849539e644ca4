#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// The content of a safetensors file.
struct NamedTensorFile {
  TensorMap tensors;
  std::map<std::string, std::string> metadata;
};

/// The file appears whole or not at all.
void write_safetensors(const std::filesystem::path& path, const NamedTensorFile& content);

/// The tensors are on the CPU. A damaged file is an InputError.
NamedTensorFile read_safetensors(const std::filesystem::path& path);

namespace detail {
/// The same, but its tensors are left unread; see hollow_tensor.h.
NamedTensorFile open_safetensors(const std::filesystem::path& path);
}  // namespace detail

}  // namespace lockstep
