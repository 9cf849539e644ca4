#include <algorithm>
#include <atomic>

#include <lockstep/io/hollow_tensor.h>

namespace lockstep::detail {
namespace {

std::atomic<int64_t> hollow_storages = 0;

template <class Storage>
Storage* storage_as(const at::Tensor& tensor) {
  return dynamic_cast<Storage*>(HollowStorage::of(tensor));
}

}  // namespace

HollowStorage::HollowStorage(int64_t elements, const at::TensorOptions& options)
    : c10::StorageImpl(use_byte_size_t(), elements * static_cast<int64_t>(options.dtype().itemsize()),
                       c10::DataPtr(nullptr, options.device()), /*allocator=*/nullptr, /*resizable=*/false),
      options_(options) {
  ++hollow_storages;
}

HollowStorage::~HollowStorage() { --hollow_storages; }

bool HollowStorage::any_exists() { return hollow_storages > 0; }

HollowStorage* HollowStorage::of(const at::Tensor& tensor) {
  if (!any_exists() || !tensor.defined() || !tensor.has_storage()) return nullptr;
  return dynamic_cast<HollowStorage*>(tensor.storage().unsafeGetStorageImpl());
}

at::Tensor HollowStorage::view(at::IntArrayRef sizes, int64_t offset) {
  at::Tensor tensor = at::empty({0}, options_);
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_storage_keep_dtype(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(this));
  impl.set_sizes_contiguous(sizes);
  impl.set_storage_offset(offset);
  return tensor;
}

void HollowStorage::fill(const at::Tensor& memory) {
  memory_ = memory;
  set_data_ptr_noswap(c10::DataPtr(memory.data_ptr(), options_.device()));
}

void HollowStorage::empty() {
  set_data_ptr_noswap(c10::DataPtr(nullptr, options_.device()));
  memory_.reset();
}

at::Tensor unread_tensor(at::IntArrayRef sizes, at::ScalarType type, ReadRange read,
                         std::optional<int64_t> piece_length) {
  const int64_t elements = c10::multiply_integers(sizes);
  return c10::make_intrusive<UnreadStorage>(elements, type, std::move(read), piece_length.value_or(elements))
      ->view(sizes);
}

bool is_unread(const at::Tensor& tensor) { return storage_as<UnreadStorage>(tensor) != nullptr; }

at::Tensor retyped(const at::Tensor& tensor, at::ScalarType type) {
  const auto* storage = storage_as<UnreadStorage>(tensor);
  if (storage == nullptr || tensor.scalar_type() == type) return tensor.to(type);
  return unread_tensor(tensor.sizes(), type, storage->read, storage->piece_length);
}

at::Tensor read_range(const at::Tensor& tensor, int64_t begin, int64_t count) {
  const auto* storage = storage_as<UnreadStorage>(tensor);
  if (storage == nullptr) return tensor.detach().reshape(-1).narrow(0, begin, count).cpu().contiguous();
  return count == 0 ? at::empty({0}, tensor.scalar_type()) : storage->read(begin, count).to(tensor.scalar_type());
}

at::Tensor read_values(const at::Tensor& tensor) { return read_range(tensor, 0, tensor.numel()).view(tensor.sizes()); }

void read_in_pieces(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& take) {
  const auto* storage = storage_as<UnreadStorage>(tensor);
  const int64_t length = storage == nullptr ? tensor.numel() : storage->piece_length;
  for (int64_t done = 0; done < tensor.numel(); done += length)
    take(read_range(tensor, done, std::min(length, tensor.numel() - done)));
}

at::Tensor sharded_tensor(at::IntArrayRef sizes, const Piece& mine, bool is_replica) {
  return c10::make_intrusive<ShardedStorage>(c10::multiply_integers(sizes), mine.values.options(), mine, is_replica)
      ->view(sizes);
}

bool is_sharded(const at::Tensor& tensor) { return storage_as<ShardedStorage>(tensor) != nullptr; }

bool is_replica(const at::Tensor& sharded) { return storage_as<ShardedStorage>(sharded)->is_replica; }

Piece own_piece(const at::Tensor& tensor) {
  const auto* storage = storage_as<ShardedStorage>(tensor);
  if (storage == nullptr) return {.values = tensor.detach()};
  const auto& [offset, values] = storage->held;
  const int64_t start = tensor.storage_offset();
  const int64_t begin = std::max(start, offset);
  const int64_t end = std::min(start + tensor.numel(), offset + values.numel());
  if (begin >= end) return {.values = values.narrow(0, 0, 0)};
  return {.offset = begin - start, .values = values.narrow(0, begin - offset, end - begin)};
}

std::pair<const void*, int64_t> address_of(const at::Tensor& tensor) {
  if (const HollowStorage* storage = HollowStorage::of(tensor)) return {storage, tensor.storage_offset()};
  return {tensor.const_data_ptr(), 0};
}

}  // namespace lockstep::detail
