#pragma once

#include <string>

namespace lockstep {

class World;

/// The bytes that each of `processes` on this node can have: their share of the node's memory or of their control
/// group's, or this process's own limit if that is less.
double usable_memory(int processes = 1);

/// The same for a rank's device: its GPU's memory, or its share of the node's.
double device_memory(const World& world);

/// "512 MB", "3.6 TB".
std::string readable_bytes(double bytes);

/// Throws an InputError if this process cannot have `bytes`. The message is of `what` and the `remedy`.
void require_memory(double bytes, const std::string& what, const std::string& remedy);

}  // namespace lockstep
