#pragma once

#include <functional>

#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/world.h>

// Tensors that have sizes, a type and a device, but no memory: their values are still in a file, or are spread over the
// ranks. Views of them can be taken. Whatever would read them must first call one of the functions here.
namespace lockstep::detail {

class HollowStorage : public c10::StorageImpl {
 public:
  HollowStorage(int64_t elements, const at::TensorOptions& options);
  ~HollowStorage() override;

  /// Null for an ordinary tensor.
  static HollowStorage* of(const at::Tensor& tensor);
  /// Spares the programs that have none the search.
  static bool any_exists();

  /// A contiguous tensor on this storage.
  at::Tensor view(at::IntArrayRef sizes, int64_t offset = 0);
  at::ScalarType type() const { return options_.dtype().toScalarType(); }
  /// Lends it memory, in which all its tensors then find their values, and takes that away again.
  void fill(const at::Tensor& memory);
  void empty();

 private:
  at::TensorOptions options_;
  at::Tensor memory_;
};

/// Gives `count` elements from `begin` on, flat, on the CPU, and in any type.
using ReadRange = std::function<at::Tensor(int64_t begin, int64_t count)>;

class UnreadStorage final : public HollowStorage {
 public:
  UnreadStorage(int64_t elements, at::ScalarType type, ReadRange reader, int64_t piece)
      : HollowStorage(elements, type), read(std::move(reader)), piece_length(piece) {}

  ReadRange read;
  int64_t piece_length;
};

class ShardedStorage : public HollowStorage {
 public:
  ShardedStorage(int64_t elements, const at::TensorOptions& options, Piece mine, bool replica)
      : HollowStorage(elements, options), held(std::move(mine)), is_replica(replica) {}

  Piece held;
  /// Ranks on another node hold the same pieces, and are the ones that save them.
  bool is_replica;
};

/// `piece_length` is for `read_in_pieces`. Leave it out if reading a range costs as much as reading all.
at::Tensor unread_tensor(at::IntArrayRef sizes, at::ScalarType type, ReadRange read,
                         std::optional<int64_t> piece_length = {});
bool is_unread(const at::Tensor& tensor);
/// The same values in another type, still unread if they were.
at::Tensor retyped(const at::Tensor& tensor, at::ScalarType type);
/// Of an ordinary or an unread tensor: flat, on the CPU and in its own type.
at::Tensor read_range(const at::Tensor& tensor, int64_t begin, int64_t count);
/// The same for all of it, in its shape.
at::Tensor read_values(const at::Tensor& tensor);
/// The same, flat, and one piece after the other.
void read_in_pieces(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& take);

at::Tensor sharded_tensor(at::IntArrayRef sizes, const Piece& mine, bool is_replica);
bool is_sharded(const at::Tensor& tensor);
bool is_replica(const at::Tensor& sharded);
/// This rank's piece of a sharded tensor, which may be empty. Any other tensor is its own one piece.
Piece own_piece(const at::Tensor& tensor);

/// Is the same for tensors that start at the same place in memory, whether or not they have any now.
std::pair<const void*, int64_t> address_of(const at::Tensor& tensor);

/// Runs `work` on rank 0, as on_main does. It gets `tensors` with an unread one in the place of each sharded one, and
/// the other ranks send what it reads of those. So rank 0 needs room for only that.
std::string on_main_with_whole(World& world, const TensorMap& tensors,
                               const std::function<std::string(const TensorMap&)>& work);

}  // namespace lockstep::detail
