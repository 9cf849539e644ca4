#pragma once

#include <cstddef>
#include <span>

#include <c10/core/ScalarType.h>

#include <lockstep/collectives/reduce.h>

namespace lockstep::detail {

bool can_reduce(c10::ScalarType type);

/// Reduces `count` elements of each source, in the order given, into `result`, which may be one of them.
/// A minimum or maximum with a NaN is NaN, and integer sums wrap.
void reduce_into(std::byte* result, std::span<const std::byte* const> sources, size_t count, c10::ScalarType type,
                 Reduce reduce);

/// From fp32, to the nearest.
void round_to_bf16(std::byte* result, const std::byte* values, size_t count);
/// A sum in fp32, in the order given, of sources in bf16 but for the one at `wide`. `result` may be that one.
void add_bf16_to_fp32(std::byte* result, std::span<const std::byte* const> sources, size_t wide, size_t count);

}  // namespace lockstep::detail
