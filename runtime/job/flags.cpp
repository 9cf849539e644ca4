#include <lockstep/runtime/flags.h>

namespace lockstep {

bool Flags::take(Flag flag) {
  const bool was_agreed = agreed(flag);
  agreed_ &= ~bit(flag);
  return was_agreed;
}

std::array<double, Flags::count> Flags::cast_votes() {
  const unsigned raised = raised_.exchange(0);
  std::array<double, count> votes{};
  for (size_t i = 0; i < count; ++i) votes[i] = (raised >> i) & 1U;
  return votes;
}

void Flags::count_votes(std::span<const double> sums) {
  for (size_t i = 0; i < count; ++i) {
    if (sums[i] > 0) agreed_ |= 1U << i;
  }
}

}  // namespace lockstep
