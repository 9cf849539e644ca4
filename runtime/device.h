#pragma once

#include <cstdint>
#include <string>

#include <c10/core/Device.h>

// Internal. Implemented by gpus_cuda.cpp or, in a build without CUDA, by gpus_none.cpp.
namespace lockstep::detail {

/// Where a World gets its GPU.
class Gpus {
 public:
  virtual ~Gpus() = default;

  virtual int visible() const = 0;
  /// The same for one physical GPU, whatever its index in each process.
  virtual std::string identity(int index) const = 0;
  virtual c10::Device use(int index) const = 0;
};

/// Null in a build without CUDA.
const Gpus* cuda_gpus();

int64_t gpu_bytes(int index);
int64_t peak_gpu_bytes(int index);

}  // namespace lockstep::detail
