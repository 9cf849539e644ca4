#pragma once

#include <lockstep/io/weights.h>

namespace lockstep::detail {

/// Points a model's weights at other memory while it lives. Their own is not touched.
class Overlay {
 public:
  Overlay(const Weights& weights, const TensorMap& replacements);
  ~Overlay();
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> own_memory_;
};

}  // namespace lockstep::detail
