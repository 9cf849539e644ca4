#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace lockstep::detail {

/// A helper thread that runs tasks in the order given.
///
/// While an exception unwinds, the peers that a task waits for may never come. The thread is then left behind, so
/// a task must own all that it uses.
class Worker {
 public:
  Worker();
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void submit(std::function<void()> task);
  /// Waits for all tasks. If one threw, the rest were dropped, and its exception is thrown here.
  void wait();

  /// Whether any thread of this process was left behind, and so may still be inside MPI.
  static bool any_left_behind();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace lockstep::detail
