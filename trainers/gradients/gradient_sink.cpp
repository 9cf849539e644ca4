#include <algorithm>

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/gradients/gradient_sink.h>

namespace lockstep::detail {

// Takes the gradient away before autograd would store it in the parameter's grad().
struct GradientSink::Hook final : torch::autograd::FunctionPreHook {
  Hook(std::shared_ptr<GradientSink*> to, size_t index) : listener(std::move(to)), parameter(index) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& gradients) override {
    if (*listener == nullptr) return gradients;
    (*listener)->receive(parameter, gradients.front());
    return {at::Tensor()};
  }

  std::shared_ptr<GradientSink*> listener;
  size_t parameter;
};

GradientSink::GradientSink(const WeightStore& weights, bool in_batches)
    : weights_(weights), in_batches_(in_batches), slots_(weights.parameters().size()) {
  for (size_t parameter = 0; parameter < slots_.size(); ++parameter) {
    for (const at::Tensor& leaf : weights.parameters()[parameter].leaves) {
      auto accumulator = torch::autograd::impl::grad_accumulator(leaf);
      if (!accumulator) continue;
      accumulator->add_pre_hook(std::make_unique<Hook>(listener_, parameter));
      // A place that is lent to one leaf must not be written for another meanwhile.
      if (weights.parameters()[parameter].leaves.size() == 1) parameter_of_accumulator_[accumulator.get()] = parameter;
      accumulators_.push_back(std::make_shared<decltype(accumulator)>(accumulator));
    }
  }
}

GradientSink::~GradientSink() = default;

void GradientSink::backward(const at::Tensor& loss, const Pass& pass) {
  std::vector<at::Tensor> leaves;
  for (size_t parameter = 0; parameter < slots_.size(); ++parameter) {
    const size_t before = leaves.size();
    std::ranges::copy_if(weights_.parameters()[parameter].leaves, std::back_inserter(leaves),
                         [](const at::Tensor& leaf) { return leaf.requires_grad(); });
    slots_[parameter].awaited = leaves.size() - before;
  }
  if (!loss.requires_grad() || leaves.empty()) return;

  const bool same_seed = seed_.defined() && pass.factor == pass_.factor && seed_._version() == seed_version_ &&
                         seed_.sizes() == loss.sizes() && seed_.options().type_equal(loss.options());
  if (!same_seed) seed_ = at::full(loss.sizes(), pass.factor, loss.options());
  seed_version_ = seed_._version();
  pass_ = pass;
  *listener_ = this;
  const auto stop_listening = c10::make_scope_exit([this] { *listener_ = nullptr; });
  const GradientPlacement placement(
      [this](const void* accumulator) -> GradientPlacement::Place {
        const auto found = parameter_of_accumulator_.find(accumulator);
        if (found == parameter_of_accumulator_.end()) return {};
        const Slot& slot = open_slot(found->second);
        if (slot.written || slot.lent) return {};
        return {.gradient = slot.gradient, .weight = weights_.parameters()[found->second].tensor().const_data_ptr()};
      },
      [this](const void* accumulator) { slots_[parameter_of_accumulator_.at(accumulator)].lent = true; },
      [this](const void* accumulator, WriteGradient write) { return hand_out(accumulator, std::move(write)); });
  torch::autograd::backward({loss}, {seed_}, pass.keep_graph, /*create_graph=*/false, leaves);
  copy_queued();
}

bool GradientSink::hand_out(const void* accumulator, WriteGradient write) {
  const auto found = parameter_of_accumulator_.find(accumulator);
  if (found == parameter_of_accumulator_.end() || pass_.is_spare) return false;
  Slot& slot = slots_[found->second];
  if (slot.awaited == 0 || slot.queued || (slot.lent && !slot.written)) return false;
  slot.touched = slot.touched || pass_.factor != 0;
  slot.waiting.push_back(std::move(write));
  if (slot.gradient.defined()) open_slot(found->second);
  return true;
}

GradientSink::Intake GradientSink::intake() const {
  return [listener = listener_](size_t parameter, const at::Tensor& gradient) {
    GradientSink* self = *listener;
    if (self == nullptr || self->slots_[parameter].awaited == 0) return false;
    self->add(parameter, gradient);
    return true;
  };
}

void GradientSink::add(size_t parameter, const at::Tensor& gradient) {
  // A multi-tensor launch covers about this much, so a larger gradient is quicker alone.
  constexpr int64_t most_queued_elements = 20'000'000;
  constexpr size_t most_queued_bytes = size_t{512} << 20U;
  if (!gradient.defined() || pass_.is_spare) return;
  Slot& slot = open_slot(parameter);
  if (slot.queued) copy_queued();

  if (in_batches_ && !gradient.is_sparse() && !slot.lent && gradient.strides() == slot.gradient.strides() &&
      gradient.numel() < most_queued_elements) {
    Queued& queue = queued_[{slot.written, gradient.scalar_type()}];
    queue.places.push_back(slot.gradient);
    queue.gradients.push_back(gradient);
    slot.queued = true;
    queued_bytes_ += gradient.nbytes();
    if (queued_bytes_ > most_queued_bytes) copy_queued();
  } else if (slot.written) {
    slot.gradient.add_(gradient);
  } else if (gradient.is_sparse()) {
    slot.gradient.zero_().add_(gradient);
  } else if (!tied(slot.gradient, gradient)) {
    slot.gradient.copy_(slot.lent && gradient.const_data_ptr() == slot.gradient.const_data_ptr() ? gradient.clone()
                                                                                                 : gradient);
  }
  slot.written = true;
  slot.touched = slot.touched || pass_.factor != 0;
}

void GradientSink::copy_queued() {
  if (queued_.empty()) return;
  for (const auto& [kind, queue] : std::exchange(queued_, {}))
    kind.first ? at::_foreach_add_(queue.places, queue.gradients) : at::_foreach_copy_(queue.places, queue.gradients);
  for (Slot& slot : slots_) slot.queued = false;
  queued_bytes_ = 0;
}

void GradientSink::receive(size_t parameter, const at::Tensor& gradient) {
  Slot& slot = slots_[parameter];
  if (slot.awaited == 0) {
    throw Error(quote(weights_.parameters()[parameter].name()),
                " got a second gradient in one backward pass, "
                "as when a custom function calls backward itself. Have it return the gradients instead.");
  }
  add(parameter, gradient);
  --slot.awaited;
  after_arrival(parameter);
}

GradientSink::Slot& GradientSink::open_slot(size_t parameter) {
  Slot& slot = slots_[parameter];
  if (!slot.gradient.defined()) make_room(parameter);
  for (const WriteGradient& write : std::exchange(slot.waiting, {}))
    write({.values = slot.gradient, .holds_sum = std::exchange(slot.written, true)});
  return slot;
}

// From the back, where the last to arrive is likely to be.
bool GradientSink::is_complete(const Bucket& bucket) const {
  return std::ranges::all_of(bucket.parameters.rbegin(), bucket.parameters.rend(),
                             [&](size_t each) { return slots_[each].awaited == 0; });
}

void GradientSink::start_again() {
  for (Slot& slot : slots_) slot.written = slot.lent = false;
}

void GradientSink::clear() {
  start_again();
  for (Slot& slot : slots_) slot.touched = false;
}

}  // namespace lockstep::detail
