#include <algorithm>
#include <bit>

#include <lockstep/trainers/sharding/block_cache.h>

namespace lockstep::detail {

BlockCache::BlockCache(Communicator& group, const std::vector<c10::intrusive_ptr<BlockStorage>>& storages)
    : group_(group) {
  std::map<size_t, size_t> pool_of_magnitude;
  for (const auto& storage : storages) {
    const size_t pool =
        storage->stays ? pools_.size()
                       : pool_of_magnitude.try_emplace(std::bit_width(storage->nbytes()), pools_.size()).first->second;
    if (pool == pools_.size()) pools_.emplace_back();
    pools_[pool].bytes = std::max(pools_[pool].bytes, static_cast<int64_t>(storage->nbytes()));
    entries_.push_back({.storage = storage, .pool = pool});
  }
}

void BlockCache::release(Entry& entry) {
  entry.storage->empty();
  entry.ready = false;
  pools_[entry.pool].free.push_back(std::exchange(entry.buffer, {}));
}

at::Tensor BlockCache::take_buffer(size_t pool, std::span<const uint8_t> votes) {
  constexpr int64_t enough_buffers = 3;  // The last block, this one and the next.
  Pool& from = pools_[pool];
  Entry* oldest = nullptr;
  for (size_t i = 0; i < entries_.size() && from.free.empty(); ++i) {
    Entry& each = entries_[i];
    const bool may_go = votes[i] == unused || (votes[i] == used && from.allocated >= enough_buffers);
    if (each.pool == pool && each.buffer.defined() && may_go &&
        (oldest == nullptr || each.last_used < oldest->last_used))
      oldest = &each;
  }
  if (oldest != nullptr) release(*oldest);
  if (from.free.empty()) {
    ++from.allocated;
    return group_.allocate(from.bytes, at::kByte, Copies::per_node);
  }
  at::Tensor buffer = from.free.back();
  from.free.pop_back();
  return buffer;
}

void BlockCache::start_gather(size_t index, std::span<const uint8_t> votes) {
  const at::Tensor buffer = take_buffer(entries_[index].pool, votes);
  Entry& entry = entries_[index];
  entry.buffer = buffer;
  entry.last_used = meetings_;
  const at::Tensor whole = buffer.narrow(0, 0, static_cast<int64_t>(entry.storage->nbytes()));
  const auto& [offset, values] = entry.storage->held;
  whole.view(entry.storage->type()).narrow(0, offset, values.numel()).copy_(values);
  group_.start_all_gather(whole);
}

void BlockCache::prefetch_after(size_t index, std::span<const uint8_t> votes) {
  const auto rest = std::span(earlier_order_).subspan(place_in_earlier_);
  const auto found = std::ranges::find(rest, index);
  if (found == rest.end()) return;
  place_in_earlier_ += static_cast<size_t>(found - rest.begin()) + 1;
  if (place_in_earlier_ < earlier_order_.size() && !entries_[earlier_order_[place_in_earlier_]].buffer.defined())
    start_gather(earlier_order_[place_in_earlier_], votes);
}

void BlockCache::serve(std::span<const uint8_t> votes) {
  ++meetings_;
  std::vector<size_t> missing;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (votes[i] != unused) entries_[i].last_used = meetings_;
    if (votes[i] == wanted && !entries_[i].ready) missing.push_back(i);
  }
  if (missing.empty()) return;
  for (const size_t index : missing) {
    if (!entries_[index].buffer.defined()) start_gather(index, votes);
  }
  group_.finish_started();
  for (const size_t index : missing) {
    entries_[index].storage->fill(entries_[index].buffer);
    entries_[index].ready = true;
    order_.push_back(index);
  }
  prefetch_after(missing.back(), votes);
}

void BlockCache::end_round() {
  for (Entry& entry : entries_) {
    if (entry.buffer.defined()) release(entry);
  }
  if (!order_.empty()) earlier_order_ = std::exchange(order_, {});
  place_in_earlier_ = 0;
}

}  // namespace lockstep::detail
