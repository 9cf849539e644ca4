#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <numbers>

namespace lockstep::detail::kernels {

/// The library's exp is a call, which keeps a loop from being vectorised. This is 2^n e^r with |r| <= ln(2) / 2, and
/// e^r by its Taylor series. Tiny results become 0, as denormal numbers would slow the products that follow.
inline float exponential(float x) {
  constexpr float rounder = 12582912;  // Adding it leaves the nearest whole number in the lowest bits.
  const float bounded = x < -60 ? -60 : (x > 60 ? 60 : x);
  const float shifted = (bounded * std::numbers::log2e_v<float>)+rounder;
  const float n = shifted - rounder;
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, of which the first multiplies exactly.
  const float r = (bounded - (n * 0.693359375F)) + (n * 2.12194440e-4F);
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) series = (series * r) + term;
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23U);
  return x < -60 ? 0 : series * power;
}

}  // namespace lockstep::detail::kernels
