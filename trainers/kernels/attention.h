#pragma once

#include <cstdint>

// Attention of one head in fp32, with no mask or a causal one. It needs has_onednn().
namespace lockstep::detail::kernels {

/// A row of `width` contiguous values for each position.
struct HeadRows {
  float* values = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t position) const { return values + (position * stride); }
};

struct AttentionHead {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t width = 0;
  float scale = 1;
  /// Query i then sees the keys up to i.
  bool causal = false;
  HeadRows query, key, value, result;
  /// One value for each query: the logarithm of what its softmax divides by.
  HeadRows log_sum;
};

struct AttentionGradients {
  HeadRows result, query, key, value;
};

/// Writes the result and `log_sum`.
void attention(const AttentionHead& head);
/// Writes the query's gradient. It adds to those of the keys and values, which several heads may share.
void attention_backward(const AttentionHead& head, const AttentionGradients& gradients);

}  // namespace lockstep::detail::kernels
