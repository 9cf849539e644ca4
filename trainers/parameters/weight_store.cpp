#include <lockstep/runtime/huge_pages.h>
#include <lockstep/trainers/parameters/weight_store.h>

namespace lockstep::detail {

at::Tensor WeightStore::make_shard() const { return large_zeros(layout_.shard, values_.options()); }

std::vector<std::vector<Piece>> WeightStore::pieces_of(const at::Tensor& shard) const {
  std::vector<std::vector<Piece>> pieces(parameters_.size());
  for (const Bucket& bucket : layout_.buckets) {
    for (const Segment& segment : bucket.mine) {
      pieces[segment.parameter].push_back(
          {.offset = segment.in_parameter, .values = shard.narrow(0, segment.in_shard, segment.length)});
    }
  }
  return pieces;
}

void WeightStore::save_shard(StateWriter state, const at::Tensor& shard) const {
  const auto pieces = is_replica_ ? std::vector<std::vector<Piece>>(parameters_.size()) : pieces_of(shard);
  for (size_t i = 0; i < parameters_.size(); ++i)
    state.put_sharded(parameters_[i].name(), parameters_[i].tensor().sizes(), values_.scalar_type(), pieces[i]);
}

void WeightStore::load_shard(const StateReader& state, const at::Tensor& shard) const {
  const auto pieces = pieces_of(shard);
  for (size_t i = 0; i < parameters_.size(); ++i)
    state.read_sharded(parameters_[i].name(), parameters_[i].tensor().sizes(), values_.scalar_type(), pieces[i]);
}

void WeightStore::mark_changed() const {
  for (const Parameter& parameter : parameters_) {
    for (const at::Tensor& leaf : parameter.leaves) leaf.unsafeGetTensorImpl()->bump_version();
  }
}

}  // namespace lockstep::detail
