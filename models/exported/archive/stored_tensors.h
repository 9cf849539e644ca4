#pragma once

#include <lockstep/io/files.h>
#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/runtime/tensor.h>

namespace lockstep::exported {

/// The tensors that a file of the archive lists, as `data/weights/model_weights_config.json` does. Names with one
/// storage, offset, shape and strides get one tensor. A pickled one is left undefined, with a message in `unsupported`.
/// Parameters are left unread. Those that are among `linked` take their values from there.
TensorMap read_stored_tensors(const detail::ZipFile& archive, const std::string& listing, const Retyping& retype,
                              std::vector<std::string>& unsupported, detail::Checksum& digest,
                              const TensorMap& linked = {});

/// The tensors that the JSON `listing` says are in safetensors files under `folder`, unread.
TensorMap open_linked_weights(const std::filesystem::path& folder, const std::string& listing);

/// The floating-point type in which the program's graph takes most of its parameters' values.
at::ScalarType main_float_type(const Json& program);

}  // namespace lockstep::exported
