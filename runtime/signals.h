#pragma once

#include <array>
#include <csignal>

namespace lockstep {

/// While it lives, SIGUSR1, SIGTERM and SIGINT raise Flag::leave instead of killing the process; a second SIGINT
/// kills it after all. A Trainer has one during `fit`. In your own loop, after a step:
///
///     if (World::flags().take(Flag::leave)) { checkpointer.save(step); return exit_code::interrupted; }
class LeaveOnSignal {
 public:
  LeaveOnSignal();
  ~LeaveOnSignal();
  LeaveOnSignal(const LeaveOnSignal&) = delete;
  LeaveOnSignal& operator=(const LeaveOnSignal&) = delete;

 private:
  std::array<struct sigaction, 3> earlier_{};
};

}  // namespace lockstep
