#pragma once

#include <memory>
#include <string>

#include <c10/core/Device.h>
#include <c10/core/DispatchKeySet.h>

namespace torch {
class Library;
}

// All of Lockstep's overrides of ATen's operators are made through this file. docs/embedding.md lists them.
namespace lockstep::detail {

/// Keeps some kernels registered. When its last copy ends, ATen's own are back.
using OperatorOverride = std::shared_ptr<torch::Library>;

/// Has `add_kernels` register its kernels under `key`, unless the override of that name is in force already.
OperatorOverride override_operators(const std::string& name, c10::DispatchKey key,
                                    void (*add_kernels)(torch::Library&));

// Every operator passes the dispatcher's BackendSelect stage, below autograd and autocast. Most have no use for it, so
// a kernel there can take a call, or pass it on with these keys.
inline c10::DispatchKeySet below_backend_select(c10::DispatchKeySet keys) {
  return keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
}

inline bool is_plain_cpu(c10::DispatchKeySet keys) {
  return below_backend_select(keys).highestPriorityTypeId() == c10::DispatchKey::CPU;
}

inline c10::DispatchKey autograd_key(c10::Device device) {
  return device.is_cuda() ? c10::DispatchKey::AutogradCUDA : c10::DispatchKey::AutogradCPU;
}

}  // namespace lockstep::detail
