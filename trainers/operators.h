#pragma once

#include <optional>
#include <span>
#include <vector>

#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/loss.h>

// Internal: operators that take the place of several of ATen's, or of a slow one. All have gradients of any order, and
// work on any device and type; their own kernels are for fp32 on CPUs.
namespace lockstep::detail {

at::Tensor tanh_gelu(const at::Tensor& x);
/// silu(gate) * up.
at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up);
/// Over the last dimension.
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps);
/// x * cos + cat(-second half of x, first half of x) * sin, along the last dimension.
at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

/// An embedding whose gradient is added to the optimizer's buffer row by row, and is never made whole.
at::Tensor embedding_by_rows(const at::Tensor& weight, const at::Tensor& indices, int64_t padding_index);

/// x matrix + bias, for a frozen matrix that is stored in a narrower type than `x` has. After a cast, autograd would
/// keep the wide copy. The bias is optional.
at::Tensor frozen_linear(const at::Tensor& x, const at::Tensor& matrix, const at::Tensor& bias);

/// The summed cross-entropy of linear(hidden, weight, bias), of whose scores only some rows exist at a time. `labels`
/// is on the CPU, with a class for each row. The bias and the sink are optional.
at::Tensor linear_cross_entropy(const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& bias,
                                const at::Tensor& labels, const ScoreSink& sink);

/// Decides which elements dropout keeps, by where they are and not by how many numbers were drawn before. So a tensor
/// loses the same elements whether it is padded, packed or computed twice.
///
/// A line is a run along the last dimension. Its key is that of its sample, moved by its index on each axis between.
struct DropoutKeys {
  std::vector<uint64_t> lines;
  /// The last dimension's indices, if they are not 0, 1, 2 and so on.
  std::vector<int64_t> columns;

  static uint64_t moved(uint64_t key, int64_t axis, int64_t index);
  /// Puts a line for each of the `indices` on `axis` in the place of each line.
  void spread(int64_t axis, std::span<const int64_t> indices);
  void spread(int64_t axis, int64_t size);
};

/// For CPU tensors.
at::Tensor dropout(const at::Tensor& x, double rate, DropoutKeys keys);

/// A copy on the device that the host does not wait for.
at::Tensor upload(const at::Tensor& tensor, c10::Device device);

}  // namespace lockstep::detail
