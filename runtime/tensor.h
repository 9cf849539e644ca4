#pragma once

#include <map>
#include <string>

// The part of ATen that most files need. All of it takes several times as long to compile.
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

namespace lockstep {

/// Tensors by name: the fields of a batch, a model's weights, the losses of a step.
using TensorMap = std::map<std::string, at::Tensor>;

/// A run of elements of a flattened tensor.
struct Piece {
  int64_t offset = 0;
  at::Tensor values;
};

}  // namespace lockstep
