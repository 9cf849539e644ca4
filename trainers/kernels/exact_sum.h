#pragma once

#include <span>

// Sums that are the same in whatever order, and on whichever ranks, their terms are added. A sum is kept in bins, each
// for a band of 24 binary places. What goes in a bin is a small whole multiple of its unit, so adding there never
// rounds, in an allreduce neither.
namespace lockstep::detail {

/// They reach from 2^-168 to 2^144, and the last takes all above, with infinity and NaN.
inline constexpr size_t sum_bins = 14;

/// `sums` has the bins of several sums, one after another.
void add_exactly(std::span<double> sums, size_t index, double term);
double exact_total(std::span<const double> sums, size_t index);

}  // namespace lockstep::detail
