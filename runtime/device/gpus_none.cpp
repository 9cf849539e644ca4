#include <lockstep/runtime/device.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {

const Gpus* cuda_gpus() { return nullptr; }

int64_t gpu_bytes(int /*index*/) { return 0; }
int64_t peak_gpu_bytes(int /*index*/) { throw Error("this build has no CUDA"); }

}  // namespace lockstep::detail
