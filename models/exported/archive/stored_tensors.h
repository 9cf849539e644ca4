#pragma once

#include <lockstep/io/files.h>
#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/runtime/tensor.h>

namespace lockstep::exported {

/// The tensors that a file of the archive lists, as `data/weights/model_weights_config.json` does. Names with one
/// storage, offset, shape and strides get one tensor. A pickled one is left undefined, with a message in `unsupported`.
TensorMap read_stored_tensors(const detail::ZipFile& archive, const std::string& listing, const Retyping& retype,
                              std::vector<std::string>& unsupported, detail::Checksum& digest);

/// The floating-point type that most of the listed parameters' values have.
at::ScalarType main_float_type(const Json& listing);

}  // namespace lockstep::exported
