#include <lockstep/runtime/detail/gpus.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {

bool built_with_cuda() { return false; }

int visible_gpus() { return 0; }

std::string gpu_identity(int /*index*/) { throw Error("this build has no CUDA"); }

void use_gpu(int /*index*/) { throw Error("this build has no CUDA"); }

int64_t gpu_bytes(int /*index*/) { return 0; }
int64_t peak_gpu_bytes(int /*index*/) { throw Error("this build has no CUDA"); }

}  // namespace lockstep::detail
