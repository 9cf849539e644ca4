#include <condition_variable>
#include <deque>
#include <mutex>

#include <c10/core/DeviceGuard.h>

#include <lockstep/io/loading/prefetcher.h>

namespace lockstep::detail {

struct Prefetcher::Queue {
  Produce produce;
  size_t capacity = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::vector<MicroBatch>> ready;
  std::exception_ptr error;
  bool closed = false;

  // Refills only when half is gone: on a shared core, each waking costs more than a small batch does.
  bool low() const { return ready.size() <= capacity / 2; }

  void stock() {
    std::unique_lock lock(mutex);
    while (!closed && !error) {
      if (ready.size() >= capacity) {
        changed.wait(lock, [&] { return closed || low(); });
        continue;
      }
      lock.unlock();
      try {
        std::vector<MicroBatch> update = produce();
        lock.lock();
        ready.push_back(std::move(update));
      } catch (...) {
        if (!lock.owns_lock()) lock.lock();
        error = std::current_exception();
      }
      changed.notify_all();
    }
  }
};

Prefetcher::Prefetcher(Produce produce, int64_t ahead, c10::Device device) : queue_(std::make_shared<Queue>()) {
  queue_->produce = std::move(produce);
  if (ahead <= 0) return;
  queue_->capacity = static_cast<size_t>(ahead);
  worker_.emplace().submit([queue = queue_, device] {
    const c10::DeviceGuard guard(device);  // Pinning would otherwise open a context on GPU 0.
    queue->stock();
  });
}

Prefetcher::~Prefetcher() {
  const std::scoped_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
}

std::vector<MicroBatch> Prefetcher::take() {
  Queue& queue = *queue_;
  if (!worker_) return queue.produce();
  std::unique_lock lock(queue.mutex);
  queue.changed.wait(lock, [&] { return !queue.ready.empty() || queue.error; });
  if (queue.ready.empty()) std::rethrow_exception(queue.error);
  std::vector<MicroBatch> update = std::move(queue.ready.front());
  queue.ready.pop_front();
  const bool refill = queue.low();
  lock.unlock();
  if (refill) queue.changed.notify_all();
  return update;
}

}  // namespace lockstep::detail
