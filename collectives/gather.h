#pragma once

#include <optional>
#include <vector>

#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

/// Results for consecutive samples, one for each index of the first dimension.
struct Rows {
  int64_t position = 0;  ///< The first sample's place in the epoch: MicroBatch::position.
  at::Tensor values;
};

struct GatherOptions {
  /// Fills out rows that are shorter than the longest.
  double padding = -100;
  /// Only this rank gets the result, which saves the others the memory.
  std::optional<int> root;
};

/// Every rank's rows as one CPU tensor in data-set order, with each sample exactly once. Ranks may hold any number
/// of rows, or none. The tensor is undefined if no rank has any.
at::Tensor gather_for_metrics(World& world, const std::vector<Rows>& mine, const GatherOptions& options = {});

/// The same, but as one tensor for each sample, each with its own shape and type.
std::vector<at::Tensor> gather_ragged(World& world, const std::vector<Rows>& mine);

}  // namespace lockstep
