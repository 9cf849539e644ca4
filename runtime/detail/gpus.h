#pragma once

#include <cstdint>
#include <string>

// Implemented by gpus_cuda.cpp or, in a build without CUDA, by gpus_none.cpp.
namespace lockstep::detail {

bool built_with_cuda();
int visible_gpus();
/// The same for one physical GPU, whatever its index in each process.
std::string gpu_identity(int index);
void use_gpu(int index);
int64_t gpu_bytes(int index);
int64_t peak_gpu_bytes(int index);

}  // namespace lockstep::detail
