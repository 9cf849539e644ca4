#include <cstdlib>

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime_api.h>

#include <lockstep/runtime/device.h>

namespace lockstep::detail {

namespace {

class CudaGpus final : public Gpus {
 public:
  int visible() const override {
    int count = 0;
    // Having no driver is an error to CUDA, and c10's own count warns about it on every rank.
    if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
    static_cast<void>(cudaGetLastError());
    return 0;
  }

  // As NCCL sees it: ranks that are given different host ids may share a GPU.
  std::string identity(int index) const override {
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
    const char* host = std::getenv("NCCL_HOSTID");
    return std::string(std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes)) +
           (host != nullptr ? host : "");
  }

  c10::Device use(int index) const override {
    c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
  }
};

}  // namespace

const Gpus* cuda_gpus() {
  static const CudaGpus gpus;
  return &gpus;
}

int64_t gpu_bytes(int index) {
  const c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(index));
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(total);
}

int64_t peak_gpu_bytes(int index) {
  const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(static_cast<c10::DeviceIndex>(index));
  return stats.allocated_bytes[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)].peak;
}

}  // namespace lockstep::detail
