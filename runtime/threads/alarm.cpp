#include <algorithm>
#include <chrono>
#include <limits>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/threads/alarm.h>

namespace lockstep::detail {

Alarm::Alarm(double time, std::function<void()> action)
    : time_(time), thread_([this, action = std::move(action)] {
        constexpr double longest_nap = 3600;
        std::unique_lock lock(mutex_);
        for (double rung = -std::numeric_limits<double>::infinity(); !cancelled_ && time_ > rung;) {
          if (now_seconds() < time_) {
            changed_.wait_for(lock, std::chrono::duration<double>(std::min(longest_nap, time_ - now_seconds())));
            continue;
          }
          rung = time_;
          lock.unlock();
          action();
          lock.lock();
        }
      }) {}

Alarm::~Alarm() {
  {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Alarm::move_to(double time) {
  const std::scoped_lock lock(mutex_);
  time_ = time;
  changed_.notify_all();
}

}  // namespace lockstep::detail
