#pragma once

#include <memory>

#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

/// While it lives, `all_gather_rows` reaches all ranks. Loaders that start after it give idle ranks an empty batch.
class RowGathering {
 public:
  /// Collective.
  explicit RowGathering(World& world);
  ~RowGathering();
  RowGathering(const RowGathering&) = delete;
  RowGathering& operator=(const RowGathering&) = delete;

 private:
  struct Link;
  std::unique_ptr<Link> link_;
};

/// The rows of all ranks' current micro-batches, in their order and with their gradient. Ranks may have any number of
/// rows. Give the loss the count of this rank's samples as its weight. With no RowGathering it returns `rows`.
at::Tensor all_gather_rows(const at::Tensor& rows);

}  // namespace lockstep
