#pragma once

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/state.h>
#include <lockstep/trainers/parameters/layout.h>
#include <lockstep/trainers/parameters/selection.h>

namespace lockstep::detail {

/// A GPU's launches cost more than the overlap that small buckets would bring.
int64_t usual_bucket_bytes(const std::vector<Parameter>& parameters, bool on_gpu);

/// The trained parameters, moved into one buffer.
class FlatWeights {
 public:
  FlatWeights(Communicator& communicator, std::vector<Parameter> parameters, int64_t bucket_bytes, Copies copies);
  /// Leaves each rank with weights of its own.
  ~FlatWeights();
  FlatWeights(const FlatWeights&) = delete;
  FlatWeights& operator=(const FlatWeights&) = delete;

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Layout& layout() const { return layout_; }
  const at::Tensor& values() const { return values_; }
  bool shared() const { return shared_; }

  /// A parameter's place in any buffer of this layout, in its own shape.
  at::Tensor view_in(const at::Tensor& flat, size_t parameter) const;
  /// Zeros for one value of state for each element that this rank owns.
  at::Tensor make_shard() const;
  void save_shard(StateWriter state, const at::Tensor& shard) const;
  void load_shard(const StateReader& state, const at::Tensor& shard) const;

  /// Takes back any parameter that the program has pointed elsewhere with set_data.
  void reclaim();
  /// The update writes through pointers, so autograd must be told that older graphs are out of date.
  void mark_changed() const;

 private:
  void bind(size_t parameter) const;
  std::vector<std::vector<Piece>> pieces_of(const at::Tensor& shard) const;

  std::vector<Parameter> parameters_;
  Layout layout_;
  at::Tensor values_;
  std::vector<at::Tensor> places_;
  bool shared_;
};

}  // namespace lockstep::detail
