#pragma once

#include <cstdint>

namespace lockstep {

enum class Reduce : uint8_t { sum, mean, min, max };

/// How fp32 values travel in messages. With `bf16` they are rounded for the way, and summed in fp32.
enum class Wire : uint8_t { exact, bf16 };

/// Whether a buffer from Communicator::allocate is a rank's own or, where the back end can, one for the node.
enum class Copies : uint8_t { per_rank, per_node };

}  // namespace lockstep
