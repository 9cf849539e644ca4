#pragma once

#include <vector>

#include <lockstep/io/dataset.h>
#include <lockstep/runtime/seeds.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

/// What one rank works on in one forward and backward pass.
struct MicroBatch {
  Batch batch;
  /// The same fields on the CPU, for counting labels without waiting for a GPU.
  Batch on_host;
  std::vector<int64_t> rows;   ///< The data set's rows in it. None in a spare pass.
  int64_t position = 0;        ///< Of the first, in the epoch's order.
  int64_t index = 0;           ///< Among the update's micro-batches on all ranks.
  int64_t update_samples = 1;  ///< In the whole update, on all ranks.
  uint64_t seed = 0;
  uint64_t update_seed = 0;   ///< The same for all micro-batches of the update.
  bool last = true;           ///< The last of this rank in the update, so gradients may leave during its backward pass.
  bool equal_passes = false;  ///< All ranks run equally many passes, as their forward communicates.

  int64_t size() const { return std::ssize(rows); }
  const at::Tensor& operator[](const std::string& field) const;
  /// A seed for each sample in this update, which does not depend on the rank or on the other samples.
  std::vector<uint64_t> sample_seeds() const;
};

/// This rank's share of one optimizer update; it may be nothing. Iterating seeds LibTorch for each micro-batch.
class Update {
 public:
  Update() = default;
  Update(const World& world, std::vector<MicroBatch> micro_batches)
      : world_(&world), micro_batches_(std::move(micro_batches)) {}

  int64_t index = 0;  ///< How many updates came before, in all epochs.
  int64_t epoch = 0;  ///< How many epochs came before.
  int64_t samples = 0;
  bool ends_epoch = false;

  class Iterator {
   public:
    Iterator(const Update& update, size_t at) : update_(&update), at_(at) {}
    const MicroBatch& operator*() const { return update_->enter(at_); }
    Iterator& operator++() {
      ++at_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const Update* update_;
    size_t at_;
  };
  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, micro_batches_.size()}; }

  /// The same samples with other randomness, for going over an update again with another optimizer.
  Update pass(int64_t number) const;

  /// Without seeding: for pairing them with those of another loader.
  const std::vector<MicroBatch>& micro_batches() const { return micro_batches_; }

 private:
  const MicroBatch& enter(size_t at) const;

  const World* world_ = nullptr;
  std::vector<MicroBatch> micro_batches_;
};

}  // namespace lockstep
