#include <algorithm>
#include <unordered_set>

#include <ATen/SequenceNumber.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/function.h>

#include <lockstep/trainers/sharding/sharded_weights.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::detail {
namespace {

using Storages = std::vector<c10::intrusive_ptr<HollowStorage>>;

void fetch_blocks(const Storages& storages) {
  ShardedWeights* owner = nullptr;
  std::vector<size_t> indices;
  for (const auto& storage : storages) {
    const auto* block = dynamic_cast<const BlockStorage*>(storage.get());
    if (block == nullptr || block->owner == nullptr)
      throw Error("a model with sharded weights runs only within the Trainer that has sharded them");
    owner = block->owner;
    indices.push_back(block->index);
  }
  if (owner != nullptr) owner->fetch(indices);
}

struct FetchHook final : torch::autograd::FunctionPreHook {
  explicit FetchHook(Storages needed) : storages(std::move(needed)) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& gradients) override {
    fetch_blocks(storages);
    return gradients;
  }

  Storages storages;
};

}  // namespace

WeightUse::WeightUse(std::span<const at::Tensor> tensors) {
  for (const at::Tensor& tensor : tensors) {
    HollowStorage* storage = HollowStorage::of(tensor);
    if (storage == nullptr) continue;
    if (!is_unread(tensor)) {
      sharded_.push_back(c10::intrusive_ptr<HollowStorage>::reclaim_copy(storage));
      continue;
    }
    if (c10::GradMode::is_enabled()) throw Error("the model's weights are still unread. Give it to a Trainer first.");
    storage->fill(read_values(storage->view({static_cast<int64_t>(storage->nbytes()) / tensor.element_size()})));
    unread_.push_back(storage);
  }
  fetch_blocks(sharded_);
  first_node_ = at::sequence_number::peek();
}

WeightUse::~WeightUse() {
  for (HollowStorage* storage : unread_) storage->empty();
}

// An operator may have made several nodes. They are those that are no older than this use.
at::Tensor WeightUse::again_in_backward(at::Tensor result) const {
  if (sharded_.empty() || !result.defined()) return result;
  std::unordered_set<const void*> seen;
  std::vector<torch::autograd::Node*> pending{result.grad_fn().get()};
  while (!pending.empty()) {
    torch::autograd::Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || node->sequence_nr() < first_node_ || node->num_outputs() == 0 || !seen.insert(node).second)
      continue;
    node->add_pre_hook(std::make_unique<FetchHook>(sharded_));
    for (const auto& edge : node->next_edges()) pending.push_back(edge.function.get());
  }
  return result;
}

at::Tensor in_compute_type(const at::Tensor& weight) {
  const auto* storage = dynamic_cast<const BlockStorage*>(HollowStorage::of(weight));
  if (storage == nullptr || storage->owner == nullptr || !storage->narrow) return weight;
  const c10::DeviceType device = weight.device().type();
  const bool casts =
      at::autocast::is_autocast_enabled(device) && at::autocast::get_autocast_dtype(device) == storage->narrow->type();
  return casts ? storage->owner->cast(weight, *storage) : weight;
}

at::Tensor solid(const at::Tensor& tensor) {
  if (HollowStorage::of(tensor) == nullptr) return tensor;
  const WeightUse use({&tensor, 1});
  return tensor.clone();
}

}  // namespace lockstep::detail
