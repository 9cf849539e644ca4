// The CUDA runtime, the driver and NVML.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stand_in.h"

namespace stand_in {

// Outside the unnamed namespace: a function that takes one of its types would not be exported.
struct Event {
  std::chrono::steady_clock::time_point recorded;
};

namespace {

constexpr int compute_major = 9;
constexpr size_t device_bytes = size_t{80} << 30;

// Devices

thread_local int current_device = 0;

// One for each rank of the node.
int device_count() {
  report_at_exit();
  const char* ranks = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  return ranks != nullptr ? std::stoi(ranks) : 1;
}

// Those of an H100, from which PyTorch picks its kernels and their grids.
cudaDeviceProp properties_of(int device) {
  cudaDeviceProp p{};
  std::strcpy(p.name, "Stand-in");
  std::snprintf(p.uuid.bytes, sizeof p.uuid.bytes, "gpu%d", device);
  p.pciBusID = device;
  p.major = compute_major;
  p.totalGlobalMem = device_bytes;
  p.multiProcessorCount = 132;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = 227 << 10;
  p.sharedMemPerMultiprocessor = 228 << 10;
  p.l2CacheSize = 50 << 20;
  p.unifiedAddressing = 1;
  return p;
}

// The runtime and the driver number their attributes alike.
int attribute_of(int attribute, int device) {
  const cudaDeviceProp p = properties_of(device);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return p.major;
    case cudaDevAttrMultiProcessorCount:
      return p.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return p.warpSize;
    case cudaDevAttrMaxThreadsPerBlock:
      return p.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX:
      return p.maxGridSize[0];
    case cudaDevAttrMaxGridDimY:
      return p.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ:
      return p.maxGridSize[2];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(p.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(p.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(p.sharedMemPerMultiprocessor);
    default:
      return 0;
  }
}

// Memory

struct Block {
  size_t bytes = 0;
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  int device = 0;
};

struct State {
  std::mutex mutex;
  std::map<uintptr_t, Block> blocks;
};

// Never destroyed, as PyTorch frees memory in its own static destructors.
State& state() {
  static auto* const only = new State;
  return *only;
}

int remember(void* start, size_t bytes, cudaMemoryType type) {
  const std::scoped_lock lock(state().mutex);
  state().blocks[reinterpret_cast<uintptr_t>(start)] = {bytes, type, current_device};
  return 0;
}

size_t forget(void* start) {
  const std::scoped_lock lock(state().mutex);
  const auto node = state().blocks.extract(reinterpret_cast<uintptr_t>(start));
  return node ? node.mapped().bytes : 0;
}

Block block_at(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const std::scoped_lock lock(state().mutex);
  auto found = state().blocks.upper_bound(address);
  if (found == state().blocks.begin()) return {};
  --found;
  return address - found->first < found->second.bytes ? found->second : Block{};
}

bool on_device(const void* pointer) { return block_at(pointer).type == cudaMemoryTypeDevice; }

// Pages that only kernels would write are never touched, and so cost nothing.
int allocate(void** out, size_t bytes, cudaMemoryType type) {
  if (bytes == 0) return give(out, nullptr);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
  *out = start;
  return remember(start, bytes, type);
}

int release(void* start) {
  if (const size_t bytes = forget(start); bytes > 0) munmap(start, bytes);
  return 0;
}

// Large stretches of zeros are handed back to the system rather than written.
int fill(void* pointer, int value, size_t bytes) {
  auto* start = static_cast<char*>(pointer);
  if (value == 0 && bytes >= size_t{1} << 20 && on_device(start)) {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t head = -reinterpret_cast<uintptr_t>(start) % page;
    const size_t body = (bytes - head) / page * page;
    std::memset(start, 0, head);
    madvise(start + head, body, MADV_DONTNEED);
    start += head + body;
    bytes -= head + body;
  }
  std::memset(start, value, bytes);
  return 0;
}

int copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return 0;
  std::memmove(to, from, bytes);
  if (!on_device(from)) return on_device(to) ? count(h2d) : 0;
  if (on_device(to)) return count(d2d);
  count(d2h_bytes, bytes);
  return count(d2h);
}

// A wait of the loader's or the checkpoint's own thread holds nothing up.
int wait() { return gettid() == getpid() ? count(host_waits) : 0; }

int record(Event* event) { return give(&event->recorded, std::chrono::steady_clock::now()); }

int not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

// PyTorch reuses device memory without telling CUDA, so a result that no kernel wrote would hold an earlier tensor's
// bytes, and now and then a NaN. Its allocator does report each block to c10::reportMemoryUsageToProfiler: zero it
// there.
STAND_IN(_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE, void* start, int64_t bytes, size_t allocated,
         size_t reserved, uint16_t device) {
  using Report = void(void*, int64_t, size_t, size_t, uint16_t);
  static auto* const report = reinterpret_cast<Report*>(
      dlsym(dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD), "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"));
  if (bytes > 0 && on_device(start)) fill(start, 0, static_cast<size_t>(bytes));
  report(start, bytes, allocated, reserved, device);
  return 0;
}

// The runtime: devices

STAND_IN(cudaGetDeviceCount, int* out) { return (*out = device_count()) > 0 ? cudaSuccess : cudaErrorNoDevice; }
STAND_IN(cudaGetDevice, int* out) { return give(out, current_device); }
STAND_IN(cudaSetDevice, int device) {
  return device >= 0 && device < device_count() ? give(&current_device, device) : cudaErrorInvalidDevice;
}
STAND_IN(cudaGetDeviceProperties, cudaDeviceProp* out, int device) { return give(out, properties_of(device)); }
STAND_IN(cudaDeviceGetAttribute, int* out, int name, int device) { return give(out, attribute_of(name, device)); }
STAND_IN(cudaDeviceCanAccessPeer, int* out) { return give(out, 0); }
STAND_IN(cudaDeviceGetPCIBusId, char* out, int size, int device) {
  std::snprintf(out, static_cast<size_t>(size), "0000:%02x:00.0", device);
  return 0;
}
STAND_IN(cudaDriverGetVersion, int* out) { return give(out, CUDA_VERSION); }
STAND_IN(cudaRuntimeGetVersion, int* out) { return give(out, CUDART_VERSION); }
IGNORED(cudaGetLastError)
IGNORED(cudaPeekAtLastError)
IGNORED(cudaProfilerStart)
IGNORED(cudaProfilerStop)

// The runtime: memory

STAND_IN(cudaMalloc, void** out, size_t bytes) { return allocate(out, bytes, cudaMemoryTypeDevice); }
STAND_IN(cudaHostAlloc, void** out, size_t bytes) { return allocate(out, bytes, cudaMemoryTypeHost); }
STAND_IN(cudaMallocHost, void** out, size_t bytes) { return allocate(out, bytes, cudaMemoryTypeHost); }
STAND_IN(cudaFree, void* start) { return release(start); }
STAND_IN(cudaFreeHost, void* start) { return release(start); }
STAND_IN(cudaHostRegister, void* start, size_t bytes) { return remember(start, bytes, cudaMemoryTypeHost); }
STAND_IN(cudaHostUnregister, void* start) { return forget(start) > 0 ? 0 : cudaErrorHostMemoryNotRegistered; }
STAND_IN(cudaMemGetInfo, size_t* free, size_t* total) { return give(free, device_bytes) + give(total, device_bytes); }
STAND_IN(cudaPointerGetAttributes, cudaPointerAttributes* out, void* pointer) {
  const Block block = block_at(pointer);
  *out = {};
  out->type = block.type;
  out->device = block.device;
  out->devicePointer = block.type == cudaMemoryTypeUnregistered ? nullptr : pointer;
  out->hostPointer = block.type == cudaMemoryTypeDevice ? nullptr : pointer;
  return 0;
}
STAND_IN(cudaMemcpy, void* to, void* from, size_t bytes) { return copy(to, from, bytes) + wait(); }
STAND_IN(cudaMemcpyAsync, void* to, void* from, size_t bytes) { return copy(to, from, bytes); }
STAND_IN(cudaMemcpyPeerAsync, void* to, int, void* from, int, size_t bytes) { return copy(to, from, bytes); }
STAND_IN(cudaMemset, void* start, int value, size_t bytes) { return fill(start, value, bytes) + count(launches); }
STAND_IN(cudaMemsetAsync, void* start, int value, size_t bytes) { return fill(start, value, bytes) + count(launches); }

// The runtime: kernels

STAND_IN(__cudaGetKernel, void** out, void* function) { return give(out, function); }
IGNORED(__cudaPushCallConfiguration)
IGNORED(__cudaPopCallConfiguration)
COUNTED(__cudaLaunchKernel, launches)
COUNTED(cudaLaunchKernel, launches)
COUNTED(cudaLaunchKernelExC, launches)
COUNTED(cudaLaunchCooperativeKernel, launches)
IGNORED(cudaFuncSetAttribute)
STAND_IN(cudaFuncGetAttributes, cudaFuncAttributes* out) {
  *out = {};
  out->maxThreadsPerBlock = 1024;
  out->numRegs = 32;
  out->ptxVersion = out->binaryVersion = compute_major * 10;
  return 0;
}
STAND_IN(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int* out) { return give(out, 2); }
STAND_IN(cudaLaunchHostFunc, Unused, cudaHostFn_t function, void* argument) {
  function(argument);
  return 0;
}

// The runtime: streams and events, which are always complete

STAND_IN(cudaDeviceGetStreamPriorityRange, int* least, int* most) { return give(least, 0) + give(most, -5); }
STAND_IN(cudaStreamCreate, void** out) { return give(out, new_handle()); }
STAND_IN(cudaStreamCreateWithFlags, void** out) { return give(out, new_handle()); }
STAND_IN(cudaStreamCreateWithPriority, void** out) { return give(out, new_handle()); }
STAND_IN(cudaStreamGetPriority, Unused, int* out) { return give(out, 0); }
IGNORED(cudaStreamDestroy)
IGNORED(cudaStreamWaitEvent)
RETURNS(cudaStreamSynchronize, wait())
RETURNS(cudaStreamQuery, wait())  // Lockstep waits by polling.
RETURNS(cudaDeviceSynchronize, wait())
STAND_IN(cudaEventCreate, Event** out) { return give(out, new Event); }
STAND_IN(cudaEventCreateWithFlags, Event** out) { return give(out, new Event); }
STAND_IN(cudaEventDestroy, Event* event) {
  delete event;
  return 0;
}
STAND_IN(cudaEventRecord, Event* event) { return record(event); }
STAND_IN(cudaEventRecordWithFlags, Event* event) { return record(event); }
RETURNS(cudaEventSynchronize, wait())
IGNORED(cudaEventQuery)  // Not a wait: PyTorch's allocators ask, and go on whatever the answer.
STAND_IN(cudaEventElapsedTime, float* out, Event* start, Event* end) {
  return give(out, std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count());
}

STAND_IN(cudaStreamIsCapturing, Unused, cudaStreamCaptureStatus* out) { return give(out, cudaStreamCaptureStatusNone); }
STAND_IN(cudaStreamGetCaptureInfo, Unused, cudaStreamCaptureStatus* out) {
  return give(out, cudaStreamCaptureStatusNone);
}
IGNORED(cudaThreadExchangeStreamCaptureMode)

// The driver and NVML. PyTorch opens them by their file names, which are links to this library.

STAND_IN(cudaGetDriverEntryPointByVersion, const char* name, void** out, unsigned, unsigned long long,
         cudaDriverEntryPointQueryResult* result) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *out = found != nullptr ? found : reinterpret_cast<void*>(&not_supported);  // It insists on some that it never calls.
  return give(result, cudaDriverEntryPointSuccess);
}
STAND_IN(cuGetErrorString, int, const char** out) { return give(out, "not supported by the stand-in"); }
STAND_IN(cuDeviceGet, int* out, int device) { return give(out, device); }
STAND_IN(cuDeviceGetAttribute, int* out, int name, int device) { return give(out, attribute_of(name, device)); }
STAND_IN(cuDevicePrimaryCtxGetState, int, unsigned* flags, int* active) { return give(flags, 0) + give(active, 1); }
STAND_IN(cuCtxGetCurrent, void** out) { return give(out, &state()); }
STAND_IN(cuModuleLoadData, void** out) { return give(out, new_handle()); }
STAND_IN(cuModuleGetFunction, void** out) { return give(out, new_handle()); }
IGNORED(cuTensorMapEncodeTiled)
COUNTED(cuLaunchKernel, launches)

constexpr int nvml_not_supported = 3;
IGNORED(nvmlInit)
IGNORED(nvmlInit_v2)
STAND_IN(nvmlDeviceGetCount_v2, unsigned* out) { return give(out, device_count()); }
STAND_IN(nvmlSystemGetCudaDriverVersion_v2, int* out) { return give(out, CUDA_VERSION); }
STAND_IN(nvmlDeviceGetHandleByPciBusId_v2, Unused, void** out) { return give(out, new_handle()); }
RETURNS(nvmlDeviceGetNvLinkRemoteDeviceType, nvml_not_supported)
RETURNS(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvml_not_supported)
RETURNS(nvmlDeviceGetComputeRunningProcesses, nvml_not_supported)
RETURNS(nvmlDeviceGetGpuFabricInfoV, nvml_not_supported)

// NOLINTEND(bugprone-reserved-identifier)

}  // namespace stand_in
