#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace lockstep {

/// A request that one rank can make of all.
enum class Flag : uint8_t {
  stop,         ///< End training as if it had stopped early.
  leave,        ///< Save a checkpoint and leave, to be resumed.
  save,         ///< Save a checkpoint and go on.
  evaluate,     ///< Validate now.
  save_failed,  ///< A background save failed.
  trigger,      ///< For the program's own use.
};

/// Flags go from raised (on one rank) to agreed (on all ranks at once) to taken. Every optimizer step agrees on
/// them at no extra cost; `agree_flags` does so at any other point.
class Flags {
 public:
  static constexpr size_t count = 6;

  /// Safe on any thread and in a signal handler.
  void raise(Flag flag) { raised_.fetch_or(bit(flag)); }

  /// Whether the ranks have agreed on `flag` since it was last taken. The same on every rank.
  bool take(Flag flag);

  /// The same, without taking it.
  bool agreed(Flag flag) const { return (agreed_ & bit(flag)) != 0; }

  /// Internal: this rank's votes, and then the sums of all ranks' votes.
  std::array<double, count> cast_votes();
  void count_votes(std::span<const double> sums);

 private:
  static unsigned bit(Flag flag) { return 1U << static_cast<unsigned>(flag); }

  std::atomic<unsigned> raised_ = 0;
  unsigned agreed_ = 0;  // Training thread only.
};

}  // namespace lockstep
