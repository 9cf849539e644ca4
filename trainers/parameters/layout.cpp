#include <algorithm>

#include <ATen/ceil_div.h>

#include <lockstep/trainers/parameters/layout.h>

namespace lockstep::detail {

Layout::Layout(const std::vector<int64_t>& parameter_sizes, int64_t bucket_elements, int own_rank, int rank_count)
    : offsets(parameter_sizes.size()), rank(own_rank), ranks(rank_count) {
  for (size_t parameter = offsets.size(); parameter-- > 0;) {
    offsets[parameter] = total;
    total = at::round_up(total + parameter_sizes[parameter], alignment);
  }
  total = at::round_up(total, alignment * ranks);
  const int64_t bucket_length = at::round_up(std::max<int64_t>(bucket_elements, 1), alignment * ranks);
  // A last bucket that is short only by that rounding is filled up, so that one view covers a rank's slices.
  if (const int64_t even = at::round_up(total, bucket_length);
      even - total < alignment * ranks * (even / bucket_length))
    total = even;
  shard = total / ranks;
  for (int64_t begin = 0; begin < total; begin += bucket_length) {
    buckets.push_back({.begin = begin, .length = std::min(bucket_length, total - begin)});
  }

  for (size_t parameter = offsets.size(); parameter-- > 0;) {
    const int64_t begin = offsets[parameter];
    const int64_t end = begin + parameter_sizes[parameter];
    for (int64_t index = begin / bucket_length; begin < end && index * bucket_length < end; ++index) {
      Bucket& bucket = buckets[static_cast<size_t>(index)];
      bucket.parameters.push_back(parameter);
      const int64_t slice_length = bucket.length / ranks;
      const int64_t slice = bucket.begin + (rank * slice_length);
      const int64_t from = std::max(begin, slice);
      const int64_t to = std::min(end, slice + slice_length);
      if (from >= to) continue;
      bucket.mine.push_back({.parameter = parameter,
                             .in_parameter = from - begin,
                             .in_flat = from,
                             .in_shard = (bucket.begin / ranks) + from - slice,
                             .length = to - from});
    }
  }
}

}  // namespace lockstep::detail
