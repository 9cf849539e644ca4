#pragma once

#include <lockstep/io/weights.h>

namespace lockstep::detail {

/// Points a model's weights at other memory while it lives. Sharded ones trade values with their replacements instead.
class WeightSwap {
 public:
  WeightSwap(const Weights& weights, const TensorMap& replacements);
  ~WeightSwap();
  WeightSwap(const WeightSwap&) = delete;
  WeightSwap& operator=(const WeightSwap&) = delete;

 private:
  void trade_pieces() const;

  std::vector<std::pair<at::Tensor, at::Tensor>> own_memory_;
  std::vector<std::pair<at::Tensor, at::Tensor>> traded_;
};

}  // namespace lockstep::detail
