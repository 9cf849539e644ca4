#include <lockstep/trainers/parameters/weight_swap.h>

namespace lockstep::detail {

WeightSwap::WeightSwap(const Weights& weights, const TensorMap& replacements) {
  const TensorMap all = weights.all();
  for (const auto& [name, replacement] : replacements)
    own_memory_.emplace_back(all.at(name), all.at(name).variable_data());
  for (const auto& [name, replacement] : replacements) all.at(name).set_data(replacement);
}

WeightSwap::~WeightSwap() {
  for (const auto& [tensor, memory] : own_memory_) tensor.set_data(memory);
}

}  // namespace lockstep::detail
