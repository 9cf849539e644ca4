#pragma once

#include <lockstep/io/state.h>
#include <lockstep/trainers/parameters/layout.h>
#include <lockstep/trainers/parameters/selection.h>

namespace lockstep::detail {

/// The trained parameters as an update sees them: a flat buffer, in which this rank owns some slices.
class WeightStore {
 public:
  virtual ~WeightStore() = default;
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Layout& layout() const { return layout_; }
  const at::Tensor& values() const { return values_; }

  /// Zeros for one value of state for each element that this rank owns.
  at::Tensor make_shard() const;
  void save_shard(StateWriter state, const at::Tensor& shard) const;
  void load_shard(const StateReader& state, const at::Tensor& shard) const;
  /// For each parameter a tensor like it, with the values of the ranks' shards. Collective.
  virtual std::vector<at::Tensor> tensors_of(const at::Tensor& shard) const = 0;

  /// Takes back any parameter that the program has pointed elsewhere with set_data.
  virtual void reclaim() {}
  /// Gives all ranks what rank 0's forward passes have written to the weights. Collective.
  virtual void even_out() {}
  /// The update writes through pointers, so autograd must be told that older graphs are out of date.
  void mark_changed() const;

 protected:
  WeightStore(std::vector<Parameter> parameters, Layout layout)
      : parameters_(std::move(parameters)), layout_(std::move(layout)) {}

  std::vector<std::vector<Piece>> pieces_of(const at::Tensor& shard) const;

  std::vector<Parameter> parameters_;
  Layout layout_;
  at::Tensor values_;
  /// Ranks on another node own the same slices, and are the ones that save them.
  bool is_replica_ = false;
};

}  // namespace lockstep::detail
