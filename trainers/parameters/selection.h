#pragma once

#include <lockstep/io/weights.h>
#include <lockstep/trainers/optimizer_options.h>

namespace lockstep::detail {

/// One range of trained memory.
struct Parameter {
  std::vector<std::string> names;  ///< Several if it is tied. State is stored under the first.
  std::vector<at::Tensor> leaves;  ///< The distinct tensors that share it.
  double lr = 0;
  double weight_decay = 0;

  const std::string& name() const { return names.front(); }
  const at::Tensor& tensor() const { return leaves.front(); }
};

struct SelectedParameters {
  std::vector<Parameter> trained;
  std::vector<Parameter> frozen;
  std::vector<at::Tensor> frozen_by_pattern;  ///< To be thawed when the optimizer ends.
};

/// Merges tied weights, freezes by pattern, and gives each parameter its group's settings.
SelectedParameters select_parameters(const Weights& weights, const OptimizerOptions& options);

/// A parameter that is thawed later has no place in the buffers, and would silently not be trained.
void require_still_frozen(const SelectedParameters& selected);

}  // namespace lockstep::detail
