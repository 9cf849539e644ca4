#include <cmath>

#include <lockstep/trainers/optim/ema.h>

namespace lockstep::detail {

Ema::Ema(const WeightStore& weights, const NamedTensors& buffers, const EmaOptions& options)
    : weights_(weights), options_(options), shard_(weights.make_shard()) {
  for (const auto& [name, buffer] : buffers) {
    if (buffer.is_floating_point())
      buffers_.push_back({.name = name, .live = buffer, .average = buffer.detach().clone()});
  }
}

void Ema::join(UpdatePlan& plan, int64_t updates_before) const {
  if (updates_before % options_.every != 0) return;
  plan.average = shard_;
  const bool copies = updates_before - options_.every <= options_.after;
  const auto age = static_cast<double>(1 + updates_before - options_.after);
  plan.average_decay = copies ? 0 : std::min(options_.decay, 1 - std::pow(age, -2.0 / 3));
}

void Ema::follow_buffers(const UpdatePlan& plan) const {
  if (!plan.average.defined()) return;
  for (const auto& [name, live, average] : buffers_) {
    // A mask's infinities would turn to NaN in a blend, so equal entries are kept as they are.
    average.copy_(plan.average_decay == 0 ? live
                                          : live.where(live == average, average.lerp(live, 1 - plan.average_decay)));
  }
}

void Ema::gather_into(TensorMap& weights) const {
  const std::vector<at::Tensor> averaged = weights_.tensors_of(shard_);
  for (size_t i = 0; i < weights_.parameters().size(); ++i) {
    for (const std::string& name : weights_.parameters()[i].names) weights[name] = averaged[i];
  }
  for (const Buffer& buffer : buffers_) weights[buffer.name] = buffer.average.clone();
}

void Ema::save(StateWriter& state) const {
  weights_.save_shard(state, shard_);
  for (const Buffer& buffer : buffers_) state.put(buffer.name, buffer.average);
}

void Ema::load(StateReader& state) {
  weights_.load_shard(state, shard_);
  for (const Buffer& buffer : buffers_) state.read_into(buffer.name, buffer.average);
}

}  // namespace lockstep::detail
