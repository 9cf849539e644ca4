// The queries are taken in blocks, and a causal block skips the keys that come after it. A block's scores have a row
// for each key and a column for each query, so the softmax runs down the columns and needs no sum across a vector's
// lanes.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include <lockstep/runtime/vectorised.h>
#include <lockstep/trainers/kernels/attention.h>
#include <lockstep/trainers/kernels/exponential.h>
#include <lockstep/trainers/kernels/onednn.h>

namespace lockstep::detail::kernels {
namespace {

constexpr int64_t block = 32;
using Columns = std::array<float, block>;

// Hands out parts of memory that the thread keeps for its next head.
class Scratch {
 public:
  explicit Scratch(int64_t values) {
    thread_local std::vector<Line> lines;
    lines.resize(std::max(lines.size(), static_cast<size_t>(values / 16) + 16));
    next_ = lines.data();
  }

  float* take(int64_t values) { return std::exchange(next_, next_ + ((values + 15) / 16))->values.data(); }

 private:
  struct alignas(64) Line {
    std::array<float, 16> values;
  };
  Line* next_;
};

// Rows that lie far apart would compete for a few sets of the cache.
void gather(HeadRows rows, int64_t count, int64_t width, float* __restrict into) {
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < width; ++j) into[(i * width) + j] = rows[i][j];
  }
}

void add_to(HeadRows rows, int64_t count, int64_t width, const float* __restrict from) {
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < width; ++j) rows[i][j] += from[(i * width) + j];
  }
}

struct QueryBlock {
  int64_t first;
  int64_t count;
  int64_t keys;

  QueryBlock(const AttentionHead& head, int64_t start)
      : first(start),
        count(std::min(block, head.queries - start)),
        keys(head.causal ? std::min(head.keys, start + count) : head.keys) {}

  // A short block is filled up with zeros.
  void take(HeadRows rows, int64_t width, float factor, float* __restrict into) const {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j < width; ++j) into[(i * width) + j] = rows[first + i][j] * factor;
    }
    std::fill(into + (count * width), into + (block * width), 0);
  }

  void score(const AttentionHead& head, const float* key, const float* query, float* scores) const {
    onednn_gemm(keys, block, head.width, {key, head.width}, {query, head.width, true}, 0, scores);
    for (int64_t k = first + 1; head.causal && k < keys; ++k) std::fill_n(scores + (k * block), k - first, -INFINITY);
  }
};

// Calls `work(column, place)` for each score of a block, in loops that the compiler vectorises.
template <class Work>
void for_scores(int64_t keys, Work work) {
  for (int64_t k = 0; k < keys; ++k) {
#pragma GCC ivdep
#pragma GCC unroll 1
    for (int64_t i = 0; i < block; ++i) work(i, (k * block) + i);
  }
}

}  // namespace

LOCKSTEP_VECTORISED void attention(const AttentionHead& head) {
  const int64_t width = head.width;
  Scratch scratch((head.keys * ((2 * width) + block)) + (2 * block * width));
  float* key = scratch.take(head.keys * width);
  float* value = scratch.take(head.keys * width);
  float* scores = scratch.take(head.keys * block);
  float* query = scratch.take(block * width);
  float* result = scratch.take(block * width);
  gather(head.key, head.keys, width, key);
  gather(head.value, head.keys, width, value);
  for (int64_t first = 0; first < head.queries; first += block) {
    const QueryBlock part(head, first);
    part.take(head.query, width, head.scale, query);
    part.score(head, key, query, scores);
    Columns highest{};
    Columns sum{};
    highest.fill(-INFINITY);
    for_scores(part.keys, [&](int64_t i, int64_t at) { highest[i] = std::max(highest[i], scores[at]); });
    for_scores(part.keys, [&](int64_t i, int64_t at) { sum[i] += scores[at] = exponential(scores[at] - highest[i]); });
    onednn_gemm(part.count, width, part.keys, {scores, block, true}, {value, width}, 0, result);
    for (int64_t i = 0; i < part.count; ++i) {
      const float factor = 1 / sum[i];
      for (int64_t j = 0; j < width; ++j) head.result[first + i][j] = result[(i * width) + j] * factor;
      *head.log_sum[first + i] = highest[i] + std::log(sum[i]);
    }
  }
}

LOCKSTEP_VECTORISED void attention_backward(const AttentionHead& head, const AttentionGradients& gradients) {
  const int64_t width = head.width;
  Scratch scratch((head.keys * ((4 * width) + (2 * block))) + (3 * block * width));
  float* key = scratch.take(head.keys * width);
  float* value = scratch.take(head.keys * width);
  float* of_key = scratch.take(head.keys * width);
  float* of_value = scratch.take(head.keys * width);
  float* weights = scratch.take(head.keys * block);
  float* of_scores = scratch.take(head.keys * block);
  float* query = scratch.take(block * width);
  float* of_query = scratch.take(block * width);
  float* of_result = scratch.take(block * width);
  gather(head.key, head.keys, width, key);
  gather(head.value, head.keys, width, value);
  std::fill_n(of_key, head.keys * width, 0);
  std::fill_n(of_value, head.keys * width, 0);
  for (int64_t first = 0; first < head.queries; first += block) {
    const QueryBlock part(head, first);
    part.take(head.query, width, head.scale, query);
    part.take(gradients.result, width, 1, of_result);
    Columns log_sum{};
    Columns along{};
    for (int64_t i = 0; i < part.count; ++i) log_sum[i] = *head.log_sum[first + i];
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t i = 0; i < part.count; ++i) along[i] += of_result[(i * width) + j] * head.result[first + i][j];
    }
    part.score(head, key, query, weights);
    onednn_gemm(part.keys, block, width, {value, width}, {of_result, width, true}, 0, of_scores);
    for_scores(part.keys, [&](int64_t i, int64_t at) {
      weights[at] = exponential(weights[at] - log_sum[i]);
      of_scores[at] = weights[at] * (of_scores[at] - along[i]);
    });
    onednn_gemm(part.keys, width, part.count, {weights, block}, {of_result, width}, 1, of_value);
    onednn_gemm(part.keys, width, part.count, {of_scores, block}, {query, width}, 1, of_key);
    onednn_gemm(part.count, width, part.keys, {of_scores, block, true}, {key, width}, 0, of_query);
    for (int64_t i = 0; i < part.count; ++i) {
      for (int64_t j = 0; j < width; ++j) gradients.query[first + i][j] = of_query[(i * width) + j] * head.scale;
    }
  }
  add_to(gradients.key, head.keys, width, of_key);
  add_to(gradients.value, head.keys, width, of_value);
}

}  // namespace lockstep::detail::kernels
