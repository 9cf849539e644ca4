#pragma once

#include <lockstep/io/weights.h>

namespace lockstep::detail {

/// Points a model's weights at other memory while it lives. Their own is not touched.
class WeightSwap {
 public:
  WeightSwap(const Weights& weights, const TensorMap& replacements);
  ~WeightSwap();
  WeightSwap(const WeightSwap&) = delete;
  WeightSwap& operator=(const WeightSwap&) = delete;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> own_memory_;
};

}  // namespace lockstep::detail
