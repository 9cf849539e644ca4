#pragma once

#include <lockstep/trainers/parameters/selection.h>

namespace lockstep::detail {

/// Whole parameters of one type, end to end, that are gathered and reduced together. Each rank of the group holds one
/// of its equal slices.
struct Block {
  /// Places in the list of trained parameters, or in that of frozen ones.
  std::vector<size_t> parameters;
  std::vector<int64_t> offsets;
  int64_t length = 0;
  at::ScalarType type = at::kFloat;
  /// Of biases and norms, which every layer has some of, and which autocast leaves in their type.
  bool holds_vectors = false;
};

/// So that a parameter starts on a cache line in any type.
inline constexpr int64_t block_alignment = 32;

/// Neighbours share a block up to `block_bytes`, and a larger matrix has its own. `ranks` divides each length.
std::vector<Block> plan_blocks(const std::vector<Parameter>& parameters, int64_t block_bytes, int ranks);

}  // namespace lockstep::detail
