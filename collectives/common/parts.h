#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace lockstep::detail {

/// A length cut into one part for each rank: all equal, except that the last ones may be short or empty.
struct Parts {
  size_t total = 0;
  size_t longest = 0;

  Parts(size_t length, int ranks)
      : total(length), longest((length + static_cast<size_t>(ranks) - 1) / static_cast<size_t>(ranks)) {}

  size_t begin(int rank) const { return std::min(total, longest * static_cast<size_t>(rank)); }
  size_t length(int rank) const { return begin(rank + 1) - begin(rank); }
};

/// memcpy that also allows null pointers with no length, and a copy onto itself.
inline void copy_bytes(std::byte* to, const std::byte* from, size_t count) {
  if (count > 0 && to != from) std::memcpy(to, from, count);
}

}  // namespace lockstep::detail
