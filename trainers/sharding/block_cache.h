#pragma once

#include <span>

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/hollow_tensor.h>

namespace lockstep::detail {

class ShardedWeights;

/// The storage of a block's parameters, in their own type or in autocast's. Autograd keeps the storage of every weight
/// that it saves, so this one stays, and is emptied and filled again.
class BlockStorage final : public ShardedStorage {
 public:
  using ShardedStorage::ShardedStorage;

  ShardedWeights* owner = nullptr;
  size_t index = 0;
  /// Once gathered, it is kept for the whole round.
  bool stays = false;
  /// The same block in autocast's type, or null.
  c10::intrusive_ptr<BlockStorage> narrow;
};

/// The few blocks that are gathered at a time. All its choices follow from votes that the ranks share, so they all
/// make the same ones, and a node's CPU ranks can have one copy between them.
class BlockCache {
 public:
  enum Vote : uint8_t { unused, used, wanted };

  BlockCache(Communicator& group, const std::vector<c10::intrusive_ptr<BlockStorage>>& storages);

  size_t size() const { return entries_.size(); }
  bool is_ready(size_t index) const { return entries_[index].ready; }
  /// Gathers what any rank wants, and starts on the block that came next in the last round. Nothing that was started
  /// before may still be under way. Collective.
  void serve(std::span<const uint8_t> votes);
  /// The weights may now change.
  void end_round();

 private:
  struct Entry {
    c10::intrusive_ptr<BlockStorage> storage;
    size_t pool = 0;
    at::Tensor buffer;
    bool ready = false;
    int64_t last_used = 0;
  };
  /// Buffers for blocks of about one size.
  struct Pool {
    int64_t bytes = 0;
    int64_t allocated = 0;
    std::vector<at::Tensor> free;
  };

  at::Tensor take_buffer(size_t pool, std::span<const uint8_t> votes);
  void release(Entry& entry);
  void start_gather(size_t index, std::span<const uint8_t> votes);
  void prefetch_after(size_t index, std::span<const uint8_t> votes);

  Communicator& group_;
  std::vector<Entry> entries_;
  std::vector<Pool> pools_;
  int64_t meetings_ = 0;
  std::vector<size_t> order_;
  std::vector<size_t> earlier_order_;
  size_t place_in_earlier_ = 0;
};

}  // namespace lockstep::detail
