#include <dlfcn.h>
#include <oneapi/dnnl/dnnl.h>

#include <lockstep/runtime/error.h>
#include <lockstep/trainers/kernels/onednn.h>

namespace lockstep::detail {
namespace {

// LibTorch holds another oneDNN and exports some of its inner symbols. A linked library would bind to those, and fail.
decltype(&dnnl_sgemm) load_sgemm() {
  void* library = dlopen(LOCKSTEP_ONEDNN_FILE, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* found = library != nullptr ? dlsym(library, "dnnl_sgemm") : nullptr;
  if (found == nullptr) {
    throw Error("cannot load oneDNN: ", dlerror(),  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
                ". Install it on this node, or build with -DLOCKSTEP_ONEDNN=OFF.");
  }
  return reinterpret_cast<decltype(&dnnl_sgemm)>(found);
}

}  // namespace

#ifdef __x86_64__
bool has_onednn() { return __builtin_cpu_supports("avx2"); }

// On AMD's CPUs MKL uses no AVX-512. Without that it is level with oneDNN, but for the output layer of a vocabulary.
bool prefers_onednn(MatrixView right, int64_t columns) {
  return has_onednn() && __builtin_cpu_is("amd") &&
         (__builtin_cpu_supports("avx512f") || (right.transposed && columns >= 4096));
}
#else
bool has_onednn() { return false; }
bool prefers_onednn(MatrixView /*right*/, int64_t /*columns*/) { return false; }
#endif

void onednn_gemm(int64_t rows, int64_t columns, int64_t depth, MatrixView left, MatrixView right, float beta,
                 float* result) {
  static const auto sgemm = load_sgemm();
  const dnnl_status_t status = sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', rows, columns, depth, 1,
                                     left.values, left.stride, right.values, right.stride, beta, result, columns);
  if (status != dnnl_success) throw Error("oneDNN's matrix product failed with status ", static_cast<int>(status));
}

}  // namespace lockstep::detail
