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

}  // namespace lockstep::detail
