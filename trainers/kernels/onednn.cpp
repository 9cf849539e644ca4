#include <oneapi/dnnl/dnnl.h>

#include <lockstep/runtime/error.h>
#include <lockstep/trainers/kernels/onednn.h>

namespace lockstep::detail {

bool prefers_onednn() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

void onednn_gemm(int64_t rows, int64_t columns, int64_t depth, MatrixView left, MatrixView right, float beta,
                 float* result) {
  const dnnl_status_t status =
      dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', rows, columns, depth, 1, left.values,
                 left.stride, right.values, right.stride, beta, result, columns);
  if (status != dnnl_success) throw Error("oneDNN's matrix product failed with status ", static_cast<int>(status));
}

}  // namespace lockstep::detail
