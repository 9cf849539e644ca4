#pragma once

#include <cstdint>

namespace lockstep {

enum class Direction : uint8_t { lower_is_better, higher_is_better };

}  // namespace lockstep
