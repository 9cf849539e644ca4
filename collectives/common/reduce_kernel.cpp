#include <algorithm>
#include <array>
#include <type_traits>

#include <lockstep/collectives/common/reduce_kernel.h>
#include <lockstep/runtime/vectorised.h>

namespace lockstep::detail {
namespace {

using Sources = std::span<const std::byte* const>;

// Works through blocks that stay in the first-level cache. That also keeps `result` apart from the sources, as
// the compiler must know it to be before it vectorises.
template <class Stored, class Wide, class Combine>
void fold(std::byte* result, Sources sources, size_t count, Wide divisor, Combine combine) {
  if (sources.size() == 2 && divisor == 1) {
    const auto* first = reinterpret_cast<const Stored*>(sources[0]);
    const auto* second = reinterpret_cast<const Stored*>(sources[1]);
    auto* out = reinterpret_cast<Stored*>(result);
    for (size_t i = 0; i < count; ++i)
      out[i] = static_cast<Stored>(combine(static_cast<Wide>(first[i]), static_cast<Wide>(second[i])));
    return;
  }
  constexpr size_t block = 512;
  std::array<Wide, block> partial{};
  for (size_t begin = 0; begin < count; begin += block) {
    const size_t length = std::min(block, count - begin);
    const auto source = [&](size_t index) { return reinterpret_cast<const Stored*>(sources[index]) + begin; };
    const Stored* first = source(0);
    if (sources.size() == 1) {
      for (size_t i = 0; i < length; ++i) partial[i] = static_cast<Wide>(first[i]);
    } else {
      const Stored* second = source(1);
      for (size_t i = 0; i < length; ++i) {
        partial[i] = combine(static_cast<Wide>(first[i]), static_cast<Wide>(second[i]));
      }
    }
    for (size_t index = 2; index < sources.size(); ++index) {
      const Stored* next = source(index);
      for (size_t i = 0; i < length; ++i) partial[i] = combine(partial[i], static_cast<Wide>(next[i]));
    }
    if (divisor != 1) {
      for (size_t i = 0; i < length; ++i) partial[i] = static_cast<Wide>(partial[i] / divisor);
    }
    Stored* out = reinterpret_cast<Stored*>(result) + begin;
    for (size_t i = 0; i < length; ++i) out[i] = static_cast<Stored>(partial[i]);
  }
}

template <class Wide>
Wide add(Wide left, Wide right) {
  if constexpr (std::is_integral_v<Wide>) {
    using Wrapping = std::make_unsigned_t<Wide>;
    return static_cast<Wide>(static_cast<Wrapping>(left) + static_cast<Wrapping>(right));
  } else {
    return left + right;
  }
}

template <class Wide>
bool is_nan(Wide value) {
  if constexpr (std::is_integral_v<Wide>) return false;
  return __builtin_isnan(static_cast<double>(value)) != 0;
}

template <class Stored, class Wide = Stored>
void reduce_as(std::byte* result, Sources sources, size_t count, Reduce reduce) {
  if (reduce == Reduce::min) {
    fold<Stored, Wide>(result, sources, count, 1, [](Wide a, Wide b) { return b < a || is_nan(b) ? b : a; });
  } else if (reduce == Reduce::max) {
    fold<Stored, Wide>(result, sources, count, 1, [](Wide a, Wide b) { return b > a || is_nan(b) ? b : a; });
  } else {
    const auto divisor = static_cast<Wide>(reduce == Reduce::mean ? sources.size() : 1);
    fold<Stored, Wide>(result, sources, count, divisor, [](Wide a, Wide b) { return add(a, b); });
  }
}

LOCKSTEP_VECTORISED void reduce_floats(std::byte* result, Sources sources, size_t count, c10::ScalarType type,
                                       Reduce reduce) {
  if (type == c10::kFloat) reduce_as<float>(result, sources, count, reduce);
  if (type == c10::kDouble) reduce_as<double>(result, sources, count, reduce);
  if (type == c10::kBFloat16) reduce_as<c10::BFloat16, float>(result, sources, count, reduce);
  if (type == c10::kHalf) reduce_as<c10::Half, float>(result, sources, count, reduce);
}

LOCKSTEP_VECTORISED void narrow(c10::BFloat16* __restrict result, const float* __restrict values, size_t count) {
  for (size_t i = 0; i < count; ++i) result[i] = values[i];
}

LOCKSTEP_VECTORISED void add_widened(float* result, Sources sources, size_t wide, size_t count) {
  constexpr size_t block = 512;
  for (size_t begin = 0; begin < count; begin += block) {
    const size_t length = std::min(block, count - begin);
    std::array<float, block> partial{};
    const auto add_from = [&](const auto* source) {
      for (size_t i = 0; i < length; ++i) partial[i] += static_cast<float>(source[begin + i]);
    };
    for (size_t index = 0; index < sources.size(); ++index) {
      index == wide ? add_from(reinterpret_cast<const float*>(sources[index]))
                    : add_from(reinterpret_cast<const c10::BFloat16*>(sources[index]));
    }
    std::copy_n(partial.begin(), length, result + begin);
  }
}

}  // namespace

void round_to_bf16(std::byte* result, const std::byte* values, size_t count) {
  narrow(reinterpret_cast<c10::BFloat16*>(result), reinterpret_cast<const float*>(values), count);
}

void add_bf16_to_fp32(std::byte* result, Sources sources, size_t wide, size_t count) {
  add_widened(reinterpret_cast<float*>(result), sources, wide, count);
}

bool can_reduce(c10::ScalarType type) {
  constexpr std::array types{c10::kFloat, c10::kDouble, c10::kBFloat16, c10::kHalf, c10::kLong,
                             c10::kInt,   c10::kShort,  c10::kChar,     c10::kByte};
  return std::ranges::find(types, type) != types.end();
}

void reduce_into(std::byte* result, Sources sources, size_t count, c10::ScalarType type, Reduce reduce) {
  if (c10::isFloatingType(type)) reduce_floats(result, sources, count, type, reduce);
  if (type == c10::kLong) reduce_as<int64_t>(result, sources, count, reduce);
  if (type == c10::kInt) reduce_as<int32_t>(result, sources, count, reduce);
  if (type == c10::kShort) reduce_as<int16_t>(result, sources, count, reduce);
  if (type == c10::kChar) reduce_as<int8_t>(result, sources, count, reduce);
  if (type == c10::kByte) reduce_as<uint8_t>(result, sources, count, reduce);
}

}  // namespace lockstep::detail
