#pragma once

#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include <lockstep/io/dataset.h>
#include <lockstep/io/sampler.h>
#include <lockstep/io/state.h>
#include <lockstep/io/update.h>

namespace lockstep {

namespace detail {
class Prefetcher;
}  // namespace detail

struct LoaderOptions {
  /// Samples in a micro-batch: 32, or what `global_batch` leaves each rank.
  std::optional<int64_t> batch_size;
  /// Micro-batches a rank in each update (1), or else samples in each update on any rank count.
  std::optional<int64_t> accumulate;
  std::optional<int64_t> global_batch;
  uint64_t seed = 42;
  /// Tells apart the loaders of one program, so that each has its own order and randomness.
  int64_t id = 0;
  bool shuffle = true;
  /// Gives the order in place of `shuffle`.
  std::optional<Sampler> sampler;
  /// Leaves out an epoch's last update if it is short.
  bool drop_last = false;
  /// Gives ranks that would be idle an empty batch. Needed where forward communicates; a SyncBatchNorm
  /// sets it unasked.
  bool equal_passes = false;
  /// Micro-batches made ahead on a background thread; with 0 they are made on the calling one.
  int64_t prefetch = 8;
  Stream stream = Stream::training;
  /// Gives every micro-batch to rank 0, for work that depends on the order.
  bool main_only = false;
};

/// Cuts each epoch's order into updates, and those into micro-batches; micro-batch j goes to rank j mod ranks.
/// Nothing is padded or repeated. Batches arrive on the world's device.
class Loader final : public Stateful {
 public:
  Loader(World& world, std::shared_ptr<const Dataset> data, LoaderOptions options = {});
  ~Loader() override;

  /// Takes the batch sizes that the options would give on so many ranks, as a resume would. Call it before any update.
  void plan_for(int ranks);

  /// The next update. After an epoch's last comes the first of the next.
  Update next();

  /// A range over the updates from here on.
  class Updates;
  /// Until `count` epochs, or `count` updates, are done in all.
  Updates epochs(int64_t count);
  Updates updates(int64_t count);

  int64_t updates_done() const { return updates_done_; }
  int64_t epochs_done() const { return updates_done_ / updates_per_epoch(); }
  int64_t updates_per_epoch() const;
  int64_t samples_per_epoch() const;
  int64_t batch_size() const;
  int64_t global_batch() const;
  /// The updates in `epochs` epochs, for a schedule. It is worked out when needed, since a resume restores the
  /// global batch.
  std::function<int64_t()> updates_in(int64_t epochs) const;

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  const std::string& fingerprint() const;
  int64_t samples_that_meet() const;
  bool fit_micro_batch_to(int64_t meeting);
  std::string cannot_meet(int64_t meeting) const;

  World& world_;
  std::shared_ptr<const Dataset> data_;
  LoaderOptions options_;
  int64_t batch_size_ = 0;
  int64_t global_batch_ = 0;
  int64_t updates_done_ = 0;
  mutable std::optional<std::string> fingerprint_;
  std::unique_ptr<detail::Prefetcher> prefetcher_;
};

class Loader::Updates {
 public:
  Updates(Loader& loader, int64_t until) : loader_(&loader), until_(until) {}

  Updates& begin() { return ++*this; }
  static std::default_sentinel_t end() { return {}; }
  const Update& operator*() const { return current_; }
  Updates& operator++() {
    done_ = loader_->updates_done() >= until_;
    current_ = done_ ? Update() : loader_->next();
    return *this;
  }
  bool operator==(std::default_sentinel_t /*end*/) const { return done_; }

 private:
  Loader* loader_;
  int64_t until_;
  Update current_;
  bool done_ = false;
};

}  // namespace lockstep
