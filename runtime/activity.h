#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include <lockstep/runtime/timeline.h>

namespace lockstep::detail {

/// A monotonic clock.
double now_seconds();

/// What this rank's training thread is doing. That thread writes it; any thread may read it.
struct Activity {
  std::atomic<const char*> collective = nullptr;  ///< The collective that it is in, if any.
  std::atomic<uint64_t> collectives_entered = 0;
  std::atomic<const char*> slow_phase = nullptr;

  std::atomic<int64_t> update = 0;  ///< The update in progress, counted from 1.
  std::atomic<int64_t> saves = 0;   ///< The checkpoints that have reached the disk. The thread that saves counts them.
};

Activity& activity();

/// Marks the training thread as inside a collective while it lives. The outermost one gives the name.
class InCollective {
 public:
  explicit InCollective(const char* name);
  ~InCollective();
  InCollective(const InCollective&) = delete;
  InCollective& operator=(const InCollective&) = delete;

 private:
  std::optional<InPhase> waiting_;  // If it is the outermost.
};

/// Paces a loop that polls for a peer: it spins while an answer may be near, then gives up the core.
class Backoff {
 public:
  /// With more threads than cores, spinning only delays the peer that is being waited for.
  static void set_crowded(bool crowded);
  /// For helper threads, which share their core with training.
  static void set_thread_in_background();

  void pause();

 private:
  int polls_ = 0;
  double started_ = 0;
};

}  // namespace lockstep::detail
