#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/io/files/sizes.h>
#include <lockstep/io/sampler.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/seeds.h>

namespace lockstep {
namespace {

// std::shuffle gives different orders with different standard libraries.
std::vector<int64_t> shuffled(std::vector<int64_t> rows, uint64_t seed) {
  Random random(seed);
  for (size_t left = rows.size(); left > 1; --left) {
    std::swap(rows[left - 1], rows[static_cast<size_t>(random.below(static_cast<int64_t>(left)))]);
  }
  return rows;
}

std::vector<int64_t> draw_with_replacement(const std::vector<double>& weights, int64_t samples, Random random) {
  std::vector<double> cumulative(weights.size());
  std::partial_sum(weights.begin(), weights.end(), cumulative.begin());
  std::vector<int64_t> rows(static_cast<size_t>(samples));
  for (int64_t& row : rows) {
    row = std::ranges::lower_bound(cumulative, (1 - random.unit()) * cumulative.back()) - cumulative.begin();
  }
  return rows;
}

// Each row's clock rings after an exponential time at its weight's rate; rows are taken as they ring.
std::vector<int64_t> draw_without_replacement(const std::vector<double>& weights, int64_t samples, Random random) {
  std::vector<double> rings(weights.size());
  for (size_t row = 0; row < rings.size(); ++row) {
    const double wait = -std::log1p(-random.unit());
    rings[row] = weights[row] > 0 ? wait / weights[row] : INFINITY;
  }
  std::vector<int64_t> rows = detail::first_rows(std::ssize(weights));
  std::ranges::stable_sort(rows, {}, [&](int64_t row) { return rings[static_cast<size_t>(row)]; });
  rows.resize(static_cast<size_t>(samples));
  return rows;
}

}  // namespace

Sampler sequential_sampler(int64_t rows) {
  return {.samples = rows, .order = [rows](uint64_t /*seed*/) { return detail::first_rows(rows); }};
}

Sampler shuffled_sampler(int64_t rows) {
  return {.samples = rows, .order = [rows](uint64_t seed) { return shuffled(detail::first_rows(rows), seed); }};
}

Sampler subset_sampler(std::vector<int64_t> rows) {
  const int64_t samples = std::ssize(rows);
  return {.samples = samples, .order = [rows = std::move(rows)](uint64_t seed) { return shuffled(rows, seed); }};
}

Sampler weighted_sampler(std::vector<double> weights, int64_t samples, bool replacement) {
  if (std::ranges::any_of(weights, [](double weight) { return !std::isfinite(weight) || weight < 0; })) {
    throw InputError("a sampler's weights must be finite and not negative");
  }
  const int64_t possible = std::ranges::count_if(weights, [](double weight) { return weight > 0; });
  if (samples < 1 || possible < (replacement ? 1 : samples)) {
    throw InputError("cannot draw ", counted(samples, "sample"), " from ", counted(possible, "row"),
                     " of positive weight");
  }
  const auto draw = replacement ? draw_with_replacement : draw_without_replacement;
  return {.samples = samples, .order = [draw, samples, weights = std::move(weights)](uint64_t seed) {
            return draw(weights, samples, Random(seed));
          }};
}

}  // namespace lockstep
