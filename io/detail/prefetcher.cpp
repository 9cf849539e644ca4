#include <condition_variable>
#include <deque>
#include <mutex>

#include <c10/core/DeviceGuard.h>

#include <lockstep/io/detail/prefetcher.h>

namespace lockstep::detail {

struct Prefetcher::Shelf {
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

Prefetcher::Prefetcher(Produce produce, int64_t ahead, c10::Device device) : shelf_(std::make_shared<Shelf>()) {
  shelf_->produce = std::move(produce);
  if (ahead <= 0) return;
  shelf_->capacity = static_cast<size_t>(ahead);
  worker_.emplace().submit([shelf = shelf_, device] {
    const c10::DeviceGuard guard(device);  // Pinning would otherwise open a context on GPU 0.
    shelf->stock();
  });
}

Prefetcher::~Prefetcher() {
  const std::scoped_lock lock(shelf_->mutex);
  shelf_->closed = true;
  shelf_->changed.notify_all();
}

std::vector<MicroBatch> Prefetcher::take() {
  Shelf& shelf = *shelf_;
  if (!worker_) return shelf.produce();
  std::unique_lock lock(shelf.mutex);
  shelf.changed.wait(lock, [&] { return !shelf.ready.empty() || shelf.error; });
  if (shelf.ready.empty()) std::rethrow_exception(shelf.error);
  std::vector<MicroBatch> update = std::move(shelf.ready.front());
  shelf.ready.pop_front();
  const bool refill = shelf.low();
  lock.unlock();
  if (refill) shelf.changed.notify_all();
  return update;
}

}  // namespace lockstep::detail
