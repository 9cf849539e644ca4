#pragma once

#include <cstdint>

// Matrix products in fp32 by oneDNN. A build without it takes onednn_none.cpp.
namespace lockstep::detail {

/// A matrix that lies by rows, or if `transposed` by columns, `stride` values apart.
struct MatrixView {
  const float* values = nullptr;
  int64_t stride = 0;
  bool transposed = false;
};

/// Whether to use oneDNN in place of LibTorch's MKL, which runs slower code on CPUs that are not Intel's. It goes by
/// the CPU alone, and never by a timing, so that a resumed run gets the same bits.
bool prefers_onednn();

/// result = left right + beta result, where the contiguous result has `rows` and `columns`.
void onednn_gemm(int64_t rows, int64_t columns, int64_t depth, MatrixView left, MatrixView right, float beta,
                 float* result);

}  // namespace lockstep::detail
