#pragma once

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// A run of elements of a flattened tensor.
struct Piece {
  int64_t offset = 0;
  at::Tensor values;
};

}  // namespace lockstep
