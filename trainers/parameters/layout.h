#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lockstep::detail {

/// The part of one parameter that lies in this rank's slice of one bucket. Offsets count elements.
struct Segment {
  size_t parameter = 0;
  int64_t in_parameter = 0;
  int64_t in_flat = 0;
  int64_t in_shard = 0;
  int64_t length = 0;
};

struct Bucket {
  int64_t begin = 0;
  int64_t length = 0;
  std::vector<size_t> parameters;  ///< All that lie in it, wholly or in part.
  std::vector<Segment> mine;
};

/// Where parameters lie in the flat buffers: in reverse order, which is roughly that of backward, each on a cache
/// line of its own. Buckets are of one size and cut through parameters. Rank r owns the r-th slice of each, and a
/// rank's slices, end to end, are its shard.
struct Layout {
  static constexpr int64_t alignment = 16;
  /// For a buffer that holds nothing but a shard, whose maker fills in the rest.
  Layout() = default;
  Layout(const std::vector<int64_t>& parameter_sizes, int64_t bucket_elements, int own_rank, int rank_count);

  std::vector<int64_t> offsets;
  std::vector<Bucket> buckets;
  int rank = 0;
  int ranks = 1;
  int64_t total = 0;
  int64_t shard = 0;
};

}  // namespace lockstep::detail
