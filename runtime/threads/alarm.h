#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace lockstep::detail {

/// Runs `action` once, on a thread of its own, at a time on the clock of now_seconds(); unless it is destroyed first.
/// An action that moves the alarm to a later time is run again then.
class Alarm {
 public:
  Alarm(double time, std::function<void()> action);
  ~Alarm();
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

  void move_to(double time);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  double time_;
  bool cancelled_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
