#pragma once

#include <cstdint>
#include <initializer_list>

namespace lockstep {

/// What a seed is for. Streams never overlap, and their numbers are part of every result.
enum class Stream : uint8_t { model = 1, order = 2, training = 3, evaluation = 4, sample = 5, split = 6, pass = 7 };

/// A seed that depends on `seed`, `stream` and `path` alone, such as {update, micro-batch}.
uint64_t derive_seed(uint64_t seed, Stream stream, std::initializer_list<int64_t> path = {});

/// A generator (SplitMix64) that gives the same numbers with every compiler and LibTorch.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next();
  /// Uniform in [0, bound).
  int64_t below(int64_t bound);
  /// Uniform in [0, 1).
  double unit();

 private:
  uint64_t state_;
};

}  // namespace lockstep
