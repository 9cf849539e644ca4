#include <lockstep/runtime/seeds.h>

namespace lockstep {

uint64_t derive_seed(uint64_t seed, Stream stream, std::initializer_list<int64_t> path) {
  uint64_t derived = Random(Random(seed).next() ^ static_cast<uint64_t>(stream)).next();
  for (const int64_t step : path) derived = Random(derived ^ static_cast<uint64_t>(step)).next();
  return derived;
}

uint64_t Random::next() {
  state_ += 0x9e3779b97f4a7c15U;
  uint64_t bits = state_;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

// The bias of the remainder is below bound / 2^64.
int64_t Random::below(int64_t bound) { return static_cast<int64_t>(next() % static_cast<uint64_t>(bound)); }

double Random::unit() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

}  // namespace lockstep
