// All three are made of one tile: 6 rows by 16 columns of the result, held in twelve registers. The left factor is read
// a value at a time, with any strides. The right factor is read as a panel: 16 columns, one row after another. Only the
// small matrices, or blocks that stay in cache, are ever copied into panels.

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include <lockstep/trainers/kernels/small_gemm.h>

#ifdef __x86_64__

#include <immintrin.h>

#define LOCKSTEP_AVX2 __attribute__((target("avx2,fma")))

namespace lockstep::detail {
namespace {

constexpr int64_t tile_rows = 6;
constexpr int64_t panel_width = 16;

struct Left {
  const float* values;
  int64_t row_stride;
  int64_t depth_stride;
};

/// `stream` writes past the cache, for a result that is too large for it.
enum class Store : uint8_t { write, add, stream };

template <int64_t rows>
LOCKSTEP_AVX2 void tile(Left left, const float* panel, int64_t depth, float* result, int64_t stride, Store store) {
  struct Row {
    __m256 low, high;
  };
  std::array<Row, rows> sums;
#pragma GCC unroll 6
  for (int64_t i = 0; i < rows; ++i) sums[i] = {_mm256_setzero_ps(), _mm256_setzero_ps()};
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, left.values += left.depth_stride, panel += panel_width) {
    const Row right{_mm256_loadu_ps(panel), _mm256_loadu_ps(panel + 8)};
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; ++i) {
      const __m256 factor = _mm256_set1_ps(left.values[i * left.row_stride]);
      sums[i] = {_mm256_fmadd_ps(factor, right.low, sums[i].low), _mm256_fmadd_ps(factor, right.high, sums[i].high)};
    }
  }
#pragma GCC unroll 6
  for (int64_t i = 0; i < rows; ++i, result += stride) {
    if (store == Store::add)
      sums[i] = {sums[i].low + _mm256_loadu_ps(result), sums[i].high + _mm256_loadu_ps(result + 8)};
    if (store == Store::stream) {
      _mm256_stream_ps(result, sums[i].low);
      _mm256_stream_ps(result + 8, sums[i].high);
    } else {
      _mm256_storeu_ps(result, sums[i].low);
      _mm256_storeu_ps(result + 8, sums[i].high);
    }
  }
}

void any_tile(int64_t rows, Left left, const float* panel, int64_t depth, float* result, int64_t stride, Store store) {
  static constexpr std::array tiles{tile<1>, tile<2>, tile<3>, tile<4>, tile<5>, tile<6>};
  tiles[static_cast<size_t>(std::min(rows, tile_rows) - 1)](left, panel, depth, result, stride, store);
}

// Aligned to cache lines, and kept for the thread's next product.
template <int purpose>
float* scratch(int64_t values) {
  struct alignas(64) Line {
    std::array<float, panel_width> values;
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max(lines.size(), static_cast<size_t>((values / panel_width) + 1)));
  return lines.front().values.data();
}

LOCKSTEP_AVX2 void copy_to_panels(const float* matrix, int64_t stride, int64_t depth, int64_t columns, float* panels) {
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < columns; j += panel_width) {
      std::memcpy(panels + (j * depth) + (k * panel_width), matrix + (k * stride) + j, panel_width * sizeof(float));
    }
  }
}

// Writes the 8 by 8 block at `from` turned over to `to`.
LOCKSTEP_AVX2 void turn_block(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  for (int64_t half = 0; half < 8; half += 4) {
    const auto pair = [&](int64_t row) LOCKSTEP_AVX2 {
      return _mm256_loadu2_m128(from + ((row + 4) * from_stride) + half, from + (row * from_stride) + half);
    };
    const __m256 a = _mm256_unpacklo_ps(pair(0), pair(1));
    const __m256 b = _mm256_unpackhi_ps(pair(0), pair(1));
    const __m256 c = _mm256_unpacklo_ps(pair(2), pair(3));
    const __m256 d = _mm256_unpackhi_ps(pair(2), pair(3));
    _mm256_storeu_ps(to + (half * to_stride), _mm256_shuffle_ps(a, c, 0x44));
    _mm256_storeu_ps(to + ((half + 1) * to_stride), _mm256_shuffle_ps(a, c, 0xEE));
    _mm256_storeu_ps(to + ((half + 2) * to_stride), _mm256_shuffle_ps(b, d, 0x44));
    _mm256_storeu_ps(to + ((half + 3) * to_stride), _mm256_shuffle_ps(b, d, 0xEE));
  }
}

}  // namespace

// Where there is AVX-512, the library's wider kernels are likely to win.
bool small_gemm_suits(const LayerSizes& sizes) {
  static const bool suits_cpu =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && !__builtin_cpu_supports("avx512f");
  const auto whole_panels = [](int64_t size) { return size > 0 && size % panel_width == 0; };
  return suits_cpu && whole_panels(sizes.rows) && sizes.rows <= 64 && whole_panels(sizes.inputs) &&
         whole_panels(sizes.outputs) && sizes.inputs * sizes.outputs >= 1 << 16;
}

// It makes y turned over, so that the weights are the left factor and are read once, where they lie.
void small_gemm_forward(const LayerSizes& sizes, const float* x, const float* weight, const float* bias, float* y) {
  const auto [rows, inputs, outputs] = sizes;
  constexpr int64_t deepest = 1024;
  float* panels = scratch<0>(rows * deepest);
  float* turned = scratch<1>(rows * outputs);
  for (int64_t k = 0; k < inputs; k += deepest) {
    const int64_t depth = std::min(deepest, inputs - k);
    for (int64_t i = 0; i < rows; i += 8) {
      float* into = panels + (i / panel_width * panel_width * depth) + (i % panel_width);
      for (int64_t j = 0; j < depth; j += 8)
        turn_block(x + (i * inputs) + k + j, inputs, into + (j * panel_width), panel_width);
    }
    for (int64_t j = 0; j < outputs; j += tile_rows) {
      for (int64_t i = 0; i < rows; i += panel_width) {
        any_tile(outputs - j, {weight + (j * inputs) + k, inputs, 1}, panels + (i * depth), depth,
                 turned + (j * rows) + i, rows, k == 0 ? Store::write : Store::add);
      }
    }
  }
  for (int64_t i = 0; i < rows; i += 8) {
    for (int64_t j = 0; j < outputs; j += 8) turn_block(turned + (j * rows) + i, rows, y + (i * outputs) + j, outputs);
  }
  for (int64_t i = 0; bias != nullptr && i < rows; ++i)
    std::transform(bias, bias + outputs, y + (i * outputs), y + (i * outputs), std::plus());
}

void small_gemm_input_gradient(const LayerSizes& sizes, const float* y_gradient, const float* weight,
                               float* x_gradient) {
  const auto [rows, inputs, outputs] = sizes;
  constexpr int64_t deepest = 64;
  constexpr int64_t widest = 512;
  float* panels = scratch<0>(deepest * widest);
  for (int64_t first = 0; first < inputs; first += widest) {
    const int64_t width = std::min(widest, inputs - first);
    for (int64_t k = 0; k < outputs; k += deepest) {
      const int64_t depth = std::min(deepest, outputs - k);
      copy_to_panels(weight + (k * inputs) + first, inputs, depth, width, panels);
      for (int64_t i = 0; i < rows; i += tile_rows) {
        for (int64_t j = 0; j < width; j += panel_width) {
          // The next block arrives from memory meanwhile: a share of its rows for each row of tiles.
          const int64_t share = (deepest * tile_rows / rows) + 1;
          const int64_t next = k + depth + (i / tile_rows * share);
          for (int64_t row = next; row < std::min({next + share, k + depth + deepest, outputs}); ++row) {
            __builtin_prefetch(weight + (row * inputs) + first + j, 0, 2);
          }
          any_tile(rows - i, {y_gradient + (i * outputs) + k, outputs, 1}, panels + (j * depth), depth,
                   x_gradient + (i * inputs) + first + j, inputs, k == 0 ? Store::write : Store::add);
        }
      }
    }
  }
}

void small_gemm_weight_gradient(const LayerSizes& sizes, const float* y_gradient, const float* x,
                                float* weight_gradient) {
  const auto [rows, inputs, outputs] = sizes;
  constexpr int64_t widest = 1024;
  const bool streams = inputs * outputs >= 1 << 20 && reinterpret_cast<uintptr_t>(weight_gradient) % 64 == 0;
  float* panels = scratch<0>(rows * widest);
  float* turned = scratch<1>(rows * outputs);
  for (int64_t i = 0; i < rows; i += 8) {
    for (int64_t j = 0; j < outputs; j += 8)
      turn_block(y_gradient + (i * outputs) + j, outputs, turned + (j * rows) + i, rows);
  }
  for (int64_t first = 0; first < inputs; first += widest) {
    const int64_t width = std::min(widest, inputs - first);
    copy_to_panels(x + first, inputs, rows, width, panels);
    for (int64_t i = 0; i < outputs; i += tile_rows) {
      for (int64_t j = 0; j < width; j += panel_width) {
        any_tile(outputs - i, {turned + (i * rows), rows, 1}, panels + (j * rows), rows,
                 weight_gradient + (i * inputs) + first + j, inputs, streams ? Store::stream : Store::write);
      }
    }
  }
  _mm_sfence();
}

}  // namespace lockstep::detail

#else

namespace lockstep::detail {

bool small_gemm_suits(const LayerSizes&) { return false; }
void small_gemm_forward(const LayerSizes&, const float*, const float*, const float*, float*) {}
void small_gemm_input_gradient(const LayerSizes&, const float*, const float*, float*) {}
void small_gemm_weight_gradient(const LayerSizes&, const float*, const float*, float*) {}

}  // namespace lockstep::detail

#endif
