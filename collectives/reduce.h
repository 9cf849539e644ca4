#pragma once

#include <cstdint>

namespace lockstep {

enum class Reduce : uint8_t { sum, mean, min, max };

/// How fp32 values travel in messages. With `bf16` they are rounded for the way, and summed in fp32.
enum class Wire : uint8_t { exact, bf16 };

}  // namespace lockstep
