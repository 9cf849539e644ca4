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

/// Whether this build has oneDNN, and that has fast code for this CPU.
bool has_onednn();

/// Whether oneDNN is faster than LibTorch's MKL for a product with this right factor. It goes by the CPU and the shape,
/// and never by a timing, so that a resumed run gets the same bits.
bool prefers_onednn(MatrixView right, int64_t columns);

/// result = left right + beta result, where the contiguous result has `rows` and `columns`.
void onednn_gemm(int64_t rows, int64_t columns, int64_t depth, MatrixView left, MatrixView right, float beta,
                 float* result);

}  // namespace lockstep::detail
