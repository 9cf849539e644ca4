#include <map>

#include <torch/library.h>

#include <lockstep/trainers/dispatch/operator_override.h>

namespace lockstep::detail {

OperatorOverride override_operators(const std::string& name, c10::DispatchKey key,
                                    void (*add_kernels)(torch::Library&)) {
  static std::map<std::pair<std::string, c10::DispatchKey>, std::weak_ptr<torch::Library>> in_force;
  OperatorOverride kernels = in_force[{name, key}].lock();
  if (!kernels) {
    kernels = std::make_shared<torch::Library>(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    add_kernels(*kernels);
    in_force[{name, key}] = kernels;
  }
  return kernels;
}

}  // namespace lockstep::detail
