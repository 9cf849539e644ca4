#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace lockstep {

/// Which rows an epoch visits, in which order. The loader deals this order out to the ranks.
struct Sampler {
  int64_t samples = 0;
  /// Returns `samples` rows. It must depend on the seed alone, which stands for the run's seed and the epoch.
  std::function<std::vector<int64_t>(uint64_t seed)> order;
};

Sampler sequential_sampler(int64_t rows);
Sampler shuffled_sampler(int64_t rows);
/// Each of `rows` once, in a new order every epoch.
Sampler subset_sampler(std::vector<int64_t> rows);
/// `samples` draws, with row i as likely as `weights[i]`.
Sampler weighted_sampler(std::vector<double> weights, int64_t samples, bool replacement = true);

}  // namespace lockstep
