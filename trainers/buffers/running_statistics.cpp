#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

#include <torch/csrc/autograd/graph_task.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/trainers/buffers/running_statistics.h>

namespace lockstep::detail {

namespace {

// Ordered as one rank would have made the calls.
struct Call {
  int64_t step = 0;
  int64_t pass = 0;
  int64_t rank = 0;
  size_t layer = 0;
  size_t number = 0;
  double momentum = 0;

  auto operator<=>(const Call&) const = default;
};

Call now;  // Its step and pass.

}  // namespace

struct BatchNormLayer {
  at::Tensor mean, variance, count;
  /// Each has the mean above the variance: before the first call, and of each call's batch.
  at::Tensor before;
  std::vector<at::Tensor> seen;
  std::vector<Call> calls;
};

namespace {

// Several optimizers may watch one layer. The first to step merges its calls.
std::map<const c10::TensorImpl*, std::weak_ptr<BatchNormLayer>>& watched() {
  static std::map<const c10::TensorImpl*, std::weak_ptr<BatchNormLayer>> by_running_mean;
  return by_running_mean;
}

std::vector<Call> calls_of_all_ranks(World& world, const std::vector<std::shared_ptr<BatchNormLayer>>& layers) {
  std::string mine;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    for (Call call : layers[layer]->calls) {
      call.rank = world.rank();
      call.layer = layer;
      mine.append(reinterpret_cast<const char*>(&call), sizeof call);
    }
  }
  const std::string bytes = join(gather_bytes(world, mine), "");
  std::vector<Call> all(bytes.size() / sizeof(Call));
  if (!all.empty()) std::memcpy(all.data(), bytes.data(), bytes.size());
  std::ranges::sort(all, std::less<>());
  return all;
}

}  // namespace

RunningStatistics::RunningStatistics(World& world, const NamedTensors& buffers) : world_(world) {
  constexpr std::string_view mean = "running_mean";
  TensorMap named(buffers.begin(), buffers.end());
  std::erase_if(watched(), [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [name, buffer] : buffers) {
    if (world.size() == 1 || !name.ends_with(mean)) continue;
    const std::string owner = name.substr(0, name.size() - mean.size());
    if (!named[owner + "running_var"].defined()) continue;
    std::weak_ptr<BatchNormLayer>& known = watched()[buffer.unsafeGetTensorImpl()];
    std::shared_ptr<BatchNormLayer> layer = known.lock();
    if (!layer) {
      known = layer = std::make_shared<BatchNormLayer>(BatchNormLayer{
          .mean = buffer, .variance = named[owner + "running_var"], .count = named[owner + "num_batches_tracked"]});
    }
    if (std::ranges::count(layers_, layer) == 0) layers_.push_back(layer);
  }
  if (!layers_.empty()) override_ = override_batch_norm(world.device());
}

bool RunningStatistics::covers(const at::Tensor& buffer) const {
  return std::ranges::any_of(layers_, [&](const auto& layer) {
    return !layer->calls.empty() &&
           (buffer.is_same(layer->mean) || buffer.is_same(layer->variance) || buffer.is_same(layer->count));
  });
}

void RunningStatistics::merge(Communicator& communicator) {
  if (layers_.empty()) return;
  const std::vector<Call> calls = calls_of_all_ranks(world_, layers_);

  std::map<size_t, at::Tensor> sums;  // This rank's terms, by layer.
  std::vector<double> kept(layers_.size(), 1);
  std::vector<int64_t> missed(layers_.size());
  for (const Call& call : std::views::reverse(calls)) {
    const BatchNormLayer& layer = *layers_[call.layer];
    at::Tensor& sum = sums[call.layer];
    if (!sum.defined()) sum = at::zeros({2, layer.mean.numel()}, layer.mean.options().dtype(at::kDouble));
    if (call.rank == world_.rank()) {
      sum.add_(layer.seen[call.number], kept[call.layer] * call.momentum);
    } else {
      ++missed[call.layer];
    }
    kept[call.layer] *= 1 - call.momentum;
  }
  if (sums.empty()) return;

  std::vector<at::Tensor> parts;
  parts.reserve(sums.size());
  for (const auto& [index, sum] : sums) parts.push_back(sum);
  const at::Tensor total = at::cat(parts, 1);
  communicator.allreduce(total);

  int64_t offset = 0;
  for (const auto& [index, sum] : sums) {
    const BatchNormLayer& layer = *layers_[index];
    const at::Tensor before = layer.calls.empty() ? at::stack({layer.mean, layer.variance}) : layer.before;
    const at::Tensor merged = total.narrow(1, offset, sum.size(1)).add(before, kept[index]);
    offset += sum.size(1);
    layer.mean.variable_data().copy_(merged[0]);
    layer.variance.variable_data().copy_(merged[1]);
    if (layer.count.defined()) layer.count.add_(missed[index]);
  }
  forget();
}

void RunningStatistics::forget() {
  for (const auto& layer : layers_) {
    layer->calls.clear();
    layer->seen.clear();
  }
}

void RunningStatistics::count_pass() { ++now.pass; }

void RunningStatistics::count_step() { now = {.step = now.step + 1}; }

std::optional<at::Tensor> run_and_note(const at::Tensor& running_mean, double momentum, const Normalise& normalise) {
  const auto found = watched().find(running_mean.unsafeGetTensorImpl());
  const std::shared_ptr<BatchNormLayer> layer = found == watched().end() ? nullptr : found->second.lock();
  const bool recomputes = torch::autograd::get_current_graph_task_id() != -1;
  if (!layer || recomputes) return std::nullopt;

  if (layer->calls.empty()) layer->before = at::stack({layer->mean, layer->variance});
  const at::Tensor& seen = layer->seen.emplace_back(at::zeros({2, running_mean.numel()}, running_mean.options()));
  at::Tensor output = normalise(seen[0], seen[1]);
  layer->calls.push_back({.step = now.step, .pass = now.pass, .number = layer->calls.size(), .momentum = momentum});
  layer->mean.variable_data().lerp_(seen[0], momentum);
  layer->variance.variable_data().lerp_(seen[1], momentum);
  return output;
}

}  // namespace lockstep::detail
