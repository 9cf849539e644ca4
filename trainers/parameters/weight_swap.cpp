#include <set>

#include <lockstep/io/hollow_tensor.h>
#include <lockstep/trainers/parameters/weight_swap.h>

namespace lockstep::detail {

WeightSwap::WeightSwap(const Weights& weights, const TensorMap& replacements) {
  const TensorMap all = weights.all();
  std::set<std::pair<const void*, int64_t>> seen;
  for (const auto& [name, replacement] : replacements) {
    const at::Tensor& own = all.at(name);
    if (!is_sharded(own)) {
      own_memory_.emplace_back(own, own.variable_data());
    } else if (seen.insert(address_of(own)).second) {
      traded_.emplace_back(own_piece(own).values, own_piece(replacement).values);
    }
  }
  for (const auto& [name, replacement] : replacements) {
    if (!is_sharded(replacement)) all.at(name).set_data(replacement);
  }
  trade_pieces();
}

WeightSwap::~WeightSwap() {
  for (const auto& [tensor, memory] : own_memory_) tensor.set_data(memory);
  trade_pieces();
}

void WeightSwap::trade_pieces() const {
  for (const auto& [one, other] : traded_) {
    if (one.is_alias_of(other)) continue;
    const at::Tensor kept = one.clone();
    one.copy_(other);
    other.copy_(kept);
  }
}

}  // namespace lockstep::detail
