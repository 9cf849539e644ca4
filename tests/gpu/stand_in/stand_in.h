#pragma once

// A stand-in for a GPU, to be preloaded. Device memory is host memory and copies are real, but no kernel runs. It
// counts what it is asked for. A call that is missing here reaches NVIDIA's own library: that serves for descriptors,
// versions and error texts, and anything that needs a device fails there.

#include <atomic>
#include <cstddef>
#include <cstdint>

// Defines the C symbol `name`. The label keeps it apart from the header's declaration, so that it may leave out the
// trailing parameters that it ignores. All these libraries return an int, and 0 for success.
#define STAND_IN(name, ...)                                                   \
  [[gnu::visibility("default")]] int stand_in_##name(__VA_ARGS__) asm(#name); \
  int stand_in_##name(__VA_ARGS__)
#define RETURNS(name, status) \
  STAND_IN(name) { return status; }
#define IGNORED(name) RETURNS(name, 0)
#define COUNTED(name, counter) RETURNS(name, count(counter))

namespace stand_in {

using Unused = void*;  // Holds the place of a pointer or an integer.

template <class T, class Value>
int give(T* out, Value value) {
  if (out != nullptr) *out = static_cast<T>(value);
  return 0;
}

// A handle that differs from all others, and points to nothing.
inline void* new_handle() {
  static std::atomic<uintptr_t> last{0x1000};
  return reinterpret_cast<void*>(last += 0x10);  // NOLINT(performance-no-int-to-ptr)
}

enum Counter : uint8_t { launches, gemms, h2d, d2h, d2d, d2h_bytes, host_waits, nccl_calls, nccl_groups };

/// Returns 0, for success.
int count(Counter counter, size_t amount = 1);
/// Has this process write its counts as it exits. Launchers and shells load this library too, and must not.
void report_at_exit();

}  // namespace stand_in
