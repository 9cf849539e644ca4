#pragma once

#include <lockstep/io/files.h>
#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/runtime/tensor.h>

namespace lockstep::exported {

/// A tensor that has its sizes and its type, but takes no memory until it is given what `read` returns.
struct UnreadTensor {
  at::Tensor tensor;
  std::function<at::Tensor()> read;
};

/// The tensors that a file of the archive lists, as `data/weights/model_weights_config.json` does. Names with one
/// storage, offset, shape and strides get one tensor. A pickled one is left undefined, with a message in `unsupported`.
/// Frozen parameters are left `unread`.
TensorMap read_stored_tensors(const detail::ZipFile& archive, const std::string& listing, const Retyping& retype,
                              std::vector<std::string>& unsupported, detail::Checksum& digest,
                              std::vector<UnreadTensor>& unread);

/// The floating-point type in which the program's graph takes most of its parameters' values.
at::ScalarType main_float_type(const Json& program);

}  // namespace lockstep::exported
