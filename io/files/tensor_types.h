#pragma once

#include <span>
#include <string_view>

#include <c10/core/ScalarType.h>

namespace lockstep::detail {

/// An element type that files can hold, under its names there.
struct TensorType {
  c10::ScalarType type;
  std::string_view name;  ///< As in NumPy and PyTorch.
  std::string_view safetensors_name;
};

std::span<const TensorType> tensor_types();
const TensorType& tensor_type(c10::ScalarType type);
const TensorType& tensor_type_named(std::string_view name);

}  // namespace lockstep::detail
