#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/text.h>

namespace lockstep {

namespace detail {
struct Snapshot;
struct OpenCheckpoint;
}  // namespace detail

class Stateful;

/// Takes a copy of named state for a checkpoint. Unless a call says otherwise, rank 0's value is the one saved.
class StateWriter {
 public:
  StateWriter(detail::Snapshot& snapshot, std::string prefix) : snapshot_(&snapshot), prefix_(std::move(prefix)) {}

  StateWriter section(const std::string& name) const { return {*snapshot_, prefix_ + name + '/'}; }

  void put(const std::string& name, std::integral auto value) { put_integer(name, static_cast<int64_t>(value)); }
  void put(const std::string& name, double value);
  /// Text must be UTF-8; put other bytes in a tensor.
  void put(const std::string& name, const std::string& value);
  void put(const std::string& name, const at::Tensor& value);
  /// For a tensor that is the same on all ranks: each copies only a share.
  void put_replicated(const std::string& name, const at::Tensor& value);
  /// For a tensor that never changes. It is not copied, and later checkpoints share the file that has it.
  void put_constant(const std::string& name, const at::Tensor& value);
  /// For a tensor of which each rank has some pieces. Together they must cover it.
  void put_sharded(const std::string& name, at::IntArrayRef sizes, at::ScalarType type, const std::vector<Piece>& mine);
  /// Has `part` save itself in a section of that name.
  void put_part(const std::string& name, const Stateful& part) const;

 private:
  enum class Copy : uint8_t { no, yes };

  void put_integer(const std::string& name, int64_t value);
  void put_pieces(const std::string& name, at::IntArrayRef sizes, at::ScalarType type, const std::vector<Piece>& mine,
                  Copy copies);

  detail::Snapshot* snapshot_;
  std::string prefix_;
};

/// Hands back what a StateWriter took. Rank 0 reads for all, so all ranks make the same calls in the same order.
/// A name that is missing is an InputError.
class StateReader {
 public:
  StateReader(detail::OpenCheckpoint& checkpoint, std::string prefix)
      : checkpoint_(&checkpoint), prefix_(std::move(prefix)) {}

  StateReader section(const std::string& name) const { return {*checkpoint_, prefix_ + name + '/'}; }

  /// The checkpoint's folder, as rank 0 sees it.
  const std::filesystem::path& path() const;
  bool has(const std::string& name) const;
  std::vector<std::string> tensor_names() const;

  int64_t integer(const std::string& name) const;
  double number(const std::string& name) const;
  std::string text(const std::string& name) const;
  /// On the CPU.
  at::Tensor tensor(const std::string& name) const;
  /// These two refuse another shape or type.
  void read_into(const std::string& name, const at::Tensor& target) const;
  void read_sharded(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                    const std::vector<Piece>& mine) const;

  void read_part(const std::string& name, Stateful& part) const;
  /// Runs `action` once all parts have been restored.
  void afterwards(std::function<void()> action) const;

  /// Refuses to resume unless the text saved as `name` is rank 0's `now`. `what` is how users know it.
  void expect(const std::string& name, const std::string& now, const std::string& what) const;
  template <class Saved, class Now>
  [[noreturn]] void refuse(const std::string& what, const Saved& saved, const Now& now) const {
    refuse_because(concat(what, " was ", printable(concat(saved)), " and is now ", printable(concat(now))));
  }
  [[noreturn]] void refuse_because(const std::string& difference) const;

 private:
  at::Tensor tensor_like(const std::string& name, at::IntArrayRef sizes, at::ScalarType type) const;

  detail::OpenCheckpoint* checkpoint_;
  std::string prefix_;
};

/// Something that a Checkpointer can save and restore. Both calls are made on all ranks.
class Stateful {
 public:
  Stateful() = default;
  virtual ~Stateful() = default;
  Stateful(const Stateful&) = delete;
  Stateful& operator=(const Stateful&) = delete;

  virtual void save(StateWriter& /*state*/) const {}
  virtual void load(StateReader& /*state*/) {}
};

}  // namespace lockstep
