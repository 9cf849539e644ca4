#include <algorithm>

#include <ATen/autocast_mode.h>
#include <malloc.h>
#include <torch/csrc/autograd/function.h>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/huge_pages.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/gradients/autograd_node.h>
#include <lockstep/trainers/sharding/sharded_weights.h>

namespace lockstep::detail {
namespace {

// Autograd itself gives the gradient the weight's type.
struct NarrowBackward final : torch::autograd::Node {
  explicit NarrowBackward(const at::Tensor& weight) : Node(torch::autograd::collect_next_edges(weight)) {}

  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    return std::move(gradients);
  }
};

Group group_for(const World& world, Sharding sharding) {
  if (sharding != Sharding::node || world.nodes() == 1) return Group::all;
  for (int node = 0; node < world.nodes(); ++node) {
    if (std::ranges::count(world.node_of_rank(), node) * world.nodes() == world.size()) continue;
    throw InputError(option("sharding", "node"), " needs as many ranks on every node, and ", world.size(),
                     " ranks are spread unevenly over ", world.nodes(), " nodes. Even them out, or use ",
                     option("sharding", "full"), ".");
  }
  return Group::node;
}

Layout layout_of_slices(ShardedWeights& sharded, const std::vector<Parameter>& trained) {
  Layout layout;
  for (const Block& block : sharded.trained_blocks()) {
    Bucket& bucket = layout.buckets.emplace_back(
        Bucket{.begin = layout.total, .length = block.length / sharded.group().size(), .parameters = block.parameters});
    const int64_t slice = sharded.group().rank() * bucket.length;
    for (size_t i = 0; i < block.parameters.size(); ++i) {
      const Piece mine = own_piece(trained.at(block.parameters[i]).tensor());
      if (mine.values.numel() == 0) continue;
      const int64_t place = bucket.begin + block.offsets[i] + mine.offset - slice;
      bucket.mine.push_back({.parameter = block.parameters[i],
                             .in_parameter = mine.offset,
                             .in_flat = place,
                             .in_shard = place,
                             .length = mine.values.numel()});
    }
    layout.total += bucket.length;
  }
  layout.shard = layout.total;
  return layout;
}

}  // namespace

ShardedWeights::ShardedWeights(World& world, const Weights& weights, const TrainerOptions& options)
    : world_(world),
      group_(world, group_for(world, options.sharding)),
      // A reproducible sum takes all ranks at once.
      meetings_(world, world.options().transport,
                options.optimizer.reproducible ? Group::all : group_for(world, options.sharding)),
      block_bytes_(options.optimizer.bucket_bytes.value_or(usual_block_bytes(world.has_gpu()))) {
  const SlowPhase phase("reading the weights");
  const SelectedParameters selected = select_parameters(weights, options.optimizer);
  for (const at::Tensor& leaf : selected.frozen_by_pattern) leaf.requires_grad_(true);
  trained_ = plan_blocks(selected.trained, block_bytes_, world.size());
  trained_slices_ = shard(trained_, selected.trained, options.precision);
  for (const Block& block : plan_blocks(selected.frozen, block_bytes_, world.size()))
    shard({block}, selected.frozen, options.precision);
  for (size_t index = 0; const auto& storage : storages_) {
    storage->owner = this;
    storage->index = index++;
  }
  own_votes_.resize(storages_.size());
  cache_.emplace(group_, storages_);
  malloc_trim(0);
}

ShardedWeights::~ShardedWeights() {
  cache_->end_round();
  for (const auto& storage : storages_) storage->owner = nullptr;
}

ShardedWeights* ShardedWeights::of(const Weights& weights) {
  const auto* storage = weights.parameters.empty()
                            ? nullptr
                            : dynamic_cast<BlockStorage*>(HollowStorage::of(weights.parameters.front().second));
  return storage == nullptr ? nullptr : storage->owner;
}

at::Tensor ShardedWeights::shard(const std::vector<Block>& blocks, const std::vector<Parameter>& parameters,
                                 Precision precision) {
  const auto options = at::TensorOptions(blocks.front().type).device(world_.device());
  int64_t total = 0;
  for (const Block& block : blocks) total += block.length / group_.size();
  at::Tensor slices = large_zeros(total, options);
  int64_t done = 0;
  for (const Block& block : blocks) {
    const int64_t length = block.length / group_.size();
    const Piece slice{.offset = group_.rank() * length, .values = slices.narrow(0, done, length)};
    done += length;
    const auto add_storage = [&](at::ScalarType type) {
      return storages_.emplace_back(
          c10::make_intrusive<BlockStorage>(block.length, options.dtype(type), slice, is_replica()));
    };
    const c10::intrusive_ptr<BlockStorage> storage = add_storage(block.type);
    storage->stays = block.holds_vectors;
    if (block.type == at::kFloat && !block.holds_vectors &&
        (precision == Precision::bf16 || precision == Precision::fp16))
      storage->narrow = add_storage(precision == Precision::bf16 ? at::kBFloat16 : at::kHalf);
    for (size_t i = 0; i < block.parameters.size(); ++i) {
      const Parameter& parameter = parameters[block.parameters[i]];
      const at::Tensor sharded = storage->view(parameter.tensor().sizes(), block.offsets[i]);
      read_slice(parameter.tensor(), sharded);
      for (const at::Tensor& leaf : parameter.leaves) leaf.set_data(sharded);
    }
  }
  return slices;
}

void ShardedWeights::read_slice(const at::Tensor& source, const at::Tensor& sharded) {
  if (is_sharded(source)) throw Error("these weights were sharded by another Trainer. Make the model again.");
  at::Tensor values = source;
  if (!is_unread(source)) {
    values = read_values(source);
    host_communicator(world_).broadcast(values);
  }
  const Piece mine = own_piece(sharded);
  mine.values.copy_(read_range(values, mine.offset, mine.values.numel()));
}

void ShardedWeights::fetch(std::span<const size_t> storages) {
  const bool has_all = std::ranges::all_of(storages, [&](size_t index) { return cache_->is_ready(index); });
  for (const size_t index : storages) own_votes_[index] = has_all ? BlockCache::used : BlockCache::wanted;
  if (!has_all) meet();
}

// As in autocast, all uses of a trained weight share one cast, so that their gradients are added in the same type.
at::Tensor ShardedWeights::cast(const at::Tensor& weight, const BlockStorage& storage) {
  const bool trains = c10::GradMode::is_enabled() && weight.requires_grad();
  at::Tensor alone;
  at::Tensor& narrow = trains && weight.is_leaf() && at::autocast::is_autocast_cache_enabled()
                           ? casts_[weight.unsafeGetTensorImpl()]
                           : alone;
  if (narrow.defined()) return narrow;
  narrow = storage.narrow->view({0});
  narrow.unsafeGetTensorImpl()->set_sizes_and_strides(weight.sizes(), weight.strides(), weight.storage_offset());
  if (trains) torch::autograd::create_gradient_edge(narrow, make_node<NarrowBackward>(weight));
  return narrow;
}

ShardedWeights::Outcome ShardedWeights::meet(bool is_through, bool has_more) {
  const InCollective activity("the exchange of blocks");
  const c10::AutoGradMode no_gradients(false);
  std::vector<uint8_t> votes = std::exchange(own_votes_, std::vector<uint8_t>(storages_.size()));
  votes.resize(storages_.size() + trained_.size());
  votes.insert(votes.end(), {static_cast<uint8_t>(!is_through), static_cast<uint8_t>(has_more)});
  const auto on_gradients = std::span(votes).subspan(storages_.size(), trained_.size());
  if (reducer != nullptr) reducer->vote(on_gradients, is_through);
  meetings_.allreduce(at::from_blob(votes.data(), {std::ssize(votes)}, at::kByte), Reduce::max);

  group_.finish_started();
  if (reducer != nullptr) reducer->take_in();
  cache_->serve(votes);
  if (reducer != nullptr) reducer->start_reducing(on_gradients);
  group_.flush_started();
  return {.all_are_through = votes[votes.size() - 2] == 0, .any_has_more = votes.back() != 0};
}

bool ShardedWeights::end_round(bool has_more) {
  Outcome outcome;
  while (!outcome.all_are_through) outcome = meet(/*is_through=*/true, has_more);
  group_.finish_started();
  if (reducer != nullptr) reducer->take_in();
  cache_->end_round();
  casts_.clear();
  return outcome.any_has_more;
}

WeightSlices::WeightSlices(ShardedWeights& sharded, const std::vector<Parameter>& trained)
    : WeightStore(trained, layout_of_slices(sharded, trained)) {
  values_ = sharded.trained_slices();
  is_replica_ = sharded.is_replica();
}

std::vector<at::Tensor> WeightSlices::tensors_of(const at::Tensor& shard) const {
  std::vector<at::Tensor> tensors;
  for (const std::vector<Piece>& pieces : pieces_of(shard)) {
    const Piece mine = pieces.empty() ? Piece{.values = shard.narrow(0, 0, 0)} : pieces.front();
    tensors.push_back(sharded_tensor(parameters_[tensors.size()].tensor().sizes(), mine, is_replica_));
  }
  return tensors;
}

}  // namespace lockstep::detail
