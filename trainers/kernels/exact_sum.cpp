#include <cmath>
#include <numeric>

#include <lockstep/trainers/kernels/exact_sum.h>

namespace lockstep::detail {

void add_exactly(std::span<double> sums, size_t index, double term) {
  const std::span<double> bins = sums.subspan(index * sum_bins, sum_bins);
  if (!(std::abs(term) < 0x1p144)) {
    bins.back() += term;
    return;
  }
  double unit = 0x1p120;
  for (size_t bin = sum_bins - 1; bin-- > 0 && term != 0; unit *= 0x1p-24) {
    if (std::abs(term) < unit) continue;
    const double part = std::trunc(term / unit) * unit;
    bins[bin] += part;
    term -= part;
  }
}

double exact_total(std::span<const double> sums, size_t index) {
  const std::span<const double> bins = sums.subspan(index * sum_bins, sum_bins);
  return std::accumulate(bins.begin(), bins.end(), 0.0);
}

}  // namespace lockstep::detail
