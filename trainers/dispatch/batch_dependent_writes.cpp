#include <torch/library.h>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/dispatch/batch_dependent_writes.h>

namespace lockstep::detail {
namespace {

at::Tensor& refuse(at::Tensor& /*weight*/, const at::Tensor& /*indices*/, double /*max_norm*/, double /*norm_type*/) {
  throw Error(
      "an embedding's max_norm cannot work on several ranks, as each would renormalise other rows. "
      "Renormalise the whole weight in forward instead.");
}

}  // namespace

OperatorOverride refuse_batch_dependent_writes() {
  return override_operators("max_norm", c10::DispatchKey::BackendSelect,
                            [](torch::Library& kernels) { kernels.impl("embedding_renorm_", refuse); });
}

}  // namespace lockstep::detail
