#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <lockstep/io/update.h>
#include <lockstep/runtime/worker.h>

namespace lockstep::detail {

/// Keeps up to `ahead` updates ready, made in order by `produce` on a helper thread.
class Prefetcher {
 public:
  using Produce = std::function<std::vector<MicroBatch>()>;

  Prefetcher(Produce produce, int64_t ahead, c10::Device device);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// If making this update threw, so does this.
  std::vector<MicroBatch> take();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::optional<Worker> worker_;
};

}  // namespace lockstep::detail
