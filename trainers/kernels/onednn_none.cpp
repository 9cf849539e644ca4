#include <lockstep/runtime/error.h>
#include <lockstep/trainers/kernels/onednn.h>

namespace lockstep::detail {

bool has_onednn() { return false; }

bool prefers_onednn(MatrixView /*right*/, int64_t /*columns*/) { return false; }

void onednn_gemm(int64_t /*rows*/, int64_t /*columns*/, int64_t /*depth*/, MatrixView /*left*/, MatrixView /*right*/,
                 float /*beta*/, float* /*result*/) {
  throw Error("this build has no oneDNN");
}

}  // namespace lockstep::detail
