#include <torch/library.h>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/detail/batch_dependent_writes.h>

namespace lockstep::detail {
namespace {

at::Tensor& refuse(at::Tensor& /*weight*/, const at::Tensor& /*indices*/, double /*max_norm*/, double /*norm_type*/) {
  throw Error(
      "an embedding's max_norm cannot work on several ranks, as each would renormalise other rows. "
      "Renormalise the whole weight in forward instead.");
}

}  // namespace

std::shared_ptr<void> refuse_batch_dependent_writes() {
  static std::weak_ptr<torch::Library> in_force;
  std::shared_ptr<torch::Library> kernels = in_force.lock();
  if (!kernels) {
    in_force = kernels = std::make_shared<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect,
                                                          __FILE__, __LINE__);
    kernels->impl("embedding_renorm_", refuse);
  }
  return kernels;
}

}  // namespace lockstep::detail
