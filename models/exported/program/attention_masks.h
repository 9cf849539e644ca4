#pragma once

#include <vector>

#include <ATen/core/ivalue.h>

#include <lockstep/runtime/tensor.h>

namespace lockstep::exported {

/// An exported graph always hands attention a mask, and with one it never gets the flash kernel. This takes away those
/// that hide nothing, or only the future. It serves one pass over a graph, and looks at each mask once.
class AttentionMasks {
 public:
  /// Given the arguments of aten::scaled_dot_product_attention.
  void simplify(std::vector<c10::IValue>& arguments);

 private:
  enum class Hides : uint8_t { nothing, future, other };
  struct Seen {
    at::Tensor mask;
    int64_t version;
    Hides hides;
  };

  static Hides look_at(const at::Tensor& mask);

  std::vector<Seen> seen_;
};

}  // namespace lockstep::exported
