#pragma once

#include <cstdint>

namespace lockstep::detail {

/// The seconds between automatic saves, of which each takes `cost` seconds from training, in a job that has had so many
/// failures in its `seconds` so far.
double save_interval(double cost, int64_t failures, double seconds);

}  // namespace lockstep::detail
