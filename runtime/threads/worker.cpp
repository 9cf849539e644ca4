#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/worker.h>

namespace lockstep::detail {
namespace {

std::atomic<bool>& left_behind() {
  static std::atomic<bool> any = false;
  return any;
}

}  // namespace

struct Worker::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;  // The front one is running.
  std::exception_ptr error;
  bool closed = false;

  void serve() {
    Backoff::set_thread_in_background();
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return closed || !tasks.empty(); });
      if (tasks.empty()) return;
      std::function<void()> task = std::move(tasks.front());
      lock.unlock();
      std::exception_ptr thrown;
      try {
        task();
      } catch (...) {
        thrown = std::current_exception();
      }
      task = nullptr;
      lock.lock();
      tasks.pop_front();
      if (thrown) {
        error = thrown;
        tasks.clear();
      }
      if (tasks.empty()) changed.notify_all();
    }
  }
};

Worker::Worker() : queue_(std::make_shared<Queue>()), thread_([queue = queue_] { queue->serve(); }) {}

Worker::~Worker() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
  const bool stuck = std::uncaught_exceptions() > 0 &&
                     !queue_->changed.wait_for(lock, std::chrono::seconds(1), [&] { return queue_->tasks.empty(); });
  lock.unlock();
  if (stuck) {
    left_behind() = true;
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Worker::submit(std::function<void()> task) {
  {
    const std::scoped_lock lock(queue_->mutex);
    if (queue_->error) return;
    queue_->tasks.push_back(std::move(task));
  }
  queue_->changed.notify_all();
}

bool Worker::any_left_behind() { return left_behind(); }

void Worker::wait() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait(lock, [&] { return queue_->tasks.empty(); });
  if (queue_->error) std::rethrow_exception(std::exchange(queue_->error, nullptr));
}

}  // namespace lockstep::detail
