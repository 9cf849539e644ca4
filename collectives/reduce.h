#pragma once

#include <cstdint>

namespace lockstep {

enum class Reduce : uint8_t { sum, mean, min, max };

}  // namespace lockstep
