#pragma once

#include <lockstep/models/exported/rows/attention.h>
#include <lockstep/models/exported/rows/row_plan.h>
#include <lockstep/models/exported/rows/visibility.h>

namespace lockstep::exported {

/// The rule for attention: it needs the queries that are demanded of its result, and the keys and values that the mask
/// lets those see. It serves one pass over a graph.
class PackedAttention {
 public:
  Tensors defer(RowPlan& plan, const Node& node, const Values& arguments, const SampleKeys& keys);

 private:
  struct Known {
    at::Tensor given;  // Undefined if the call had none.
    std::array<int64_t, 4> facts;
    at::Tensor mask;
    std::shared_ptr<Visibility> visibility;
  };

  const Known& mask_of(const Attention& call);

  std::vector<Known> known_;
};

}  // namespace lockstep::exported
