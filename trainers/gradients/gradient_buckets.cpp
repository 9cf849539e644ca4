#include <algorithm>

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <lockstep/trainers/dispatch/gradient_placement.h>
#include <lockstep/trainers/gradients/gradient_buckets.h>

namespace lockstep::detail {

// Takes the gradient away before autograd would store it in the parameter's grad().
struct GradientBuckets::Hook final : torch::autograd::FunctionPreHook {
  Hook(std::shared_ptr<GradientBuckets*> to, size_t index) : listener(std::move(to)), parameter(index) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& gradients) override {
    if (*listener == nullptr) return gradients;
    (*listener)->receive(parameter, gradients.front());
    return {at::Tensor()};
  }

  std::shared_ptr<GradientBuckets*> listener;
  size_t parameter;
};

GradientBuckets::GradientBuckets(Communicator& communicator, const FlatWeights& weights, Wire wire, bool in_batches)
    : communicator_(communicator),
      weights_(weights),
      wire_(wire),
      in_batches_(in_batches),
      values_(communicator.allocate(weights.layout().total, weights.values().scalar_type())) {
  for (const Bucket& bucket : weights.layout().buckets)
    bucket_views_.push_back(values_.narrow(0, bucket.begin, bucket.length));
  for (size_t parameter = 0; parameter < weights.parameters().size(); ++parameter) {
    slots_.push_back({.gradient = weights.view_in(values_, parameter)});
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

GradientBuckets::~GradientBuckets() = default;

void GradientBuckets::backward(const at::Tensor& loss, const Pass& pass) {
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
        const Slot& slot = slots_[found->second];
        if (slot.written || slot.lent) return {};
        return {.gradient = slot.gradient, .weight = weights_.parameters()[found->second].tensor().const_data_ptr()};
      },
      [this](const void* accumulator) { slots_[parameter_of_accumulator_.at(accumulator)].lent = true; },
      [this](const void* accumulator) { return hand_out(accumulator); });
  torch::autograd::backward({loss}, {seed_}, pass.keep_graph, /*create_graph=*/false, leaves);
  copy_queued();
}

std::optional<GradientSlot> GradientBuckets::hand_out(const void* accumulator) {
  const auto found = parameter_of_accumulator_.find(accumulator);
  if (found == parameter_of_accumulator_.end() || pass_.is_spare) return std::nullopt;
  Slot& slot = slots_[found->second];
  if (slot.awaited == 0 || slot.queued || (slot.lent && !slot.written) || !slot.gradient.is_contiguous())
    return std::nullopt;
  slot.touched = slot.touched || pass_.factor != 0;
  return GradientSlot{.values = slot.gradient, .holds_sum = std::exchange(slot.written, true)};
}

GradientBuckets::Intake GradientBuckets::intake() const {
  return [listener = listener_](size_t parameter, const at::Tensor& gradient) {
    GradientBuckets* self = *listener;
    if (self == nullptr || self->slots_[parameter].awaited == 0) return false;
    self->add(self->slots_[parameter], gradient);
    return true;
  };
}

void GradientBuckets::add(Slot& slot, const at::Tensor& gradient) {
  // A multi-tensor launch covers about this much, so a larger gradient is quicker alone.
  constexpr int64_t most_queued_elements = 20'000'000;
  constexpr size_t most_queued_bytes = size_t{512} << 20U;
  if (!gradient.defined() || pass_.is_spare) return;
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

void GradientBuckets::copy_queued() {
  if (queued_.empty()) return;
  for (const auto& [kind, queue] : std::exchange(queued_, {}))
    kind.first ? at::_foreach_add_(queue.places, queue.gradients) : at::_foreach_copy_(queue.places, queue.gradients);
  for (Slot& slot : slots_) slot.queued = false;
  queued_bytes_ = 0;
}

void GradientBuckets::receive(size_t parameter, const at::Tensor& gradient) {
  Slot& slot = slots_[parameter];
  if (slot.awaited == 0) {
    throw Error(quote(weights_.parameters()[parameter].name()),
                " got a second gradient in one backward pass, "
                "as when a custom function calls backward itself. Have it return the gradients instead.");
  }
  add(slot, gradient);
  --slot.awaited;

  const std::vector<Bucket>& buckets = weights_.layout().buckets;
  const auto is_complete = [&](size_t each) { return slots_[each].awaited == 0; };
  // From the back, where the last to arrive is likely to be.
  while (pass_.sends && (!in_batches_ || communicator_.size() > 1) && sent_ < buckets.size() &&
         std::all_of(buckets[sent_].parameters.rbegin(), buckets[sent_].parameters.rend(), is_complete)) {
    send_next();
  }
}

void GradientBuckets::send_next() {
  copy_queued();
  for (const size_t parameter : weights_.layout().buckets[sent_].parameters) {
    if (!std::exchange(slots_[parameter].written, true)) slots_[parameter].gradient.zero_();
  }
  communicator_.start_reduce_scatter(bucket_views_[sent_++], wire_);
}

void GradientBuckets::reduce() {
  while (sent_ < bucket_views_.size()) send_next();
  communicator_.finish_started();
}

void GradientBuckets::fill_unwritten(double value) {
  for (Slot& slot : slots_) {
    if (!std::exchange(slot.written, true)) slot.gradient.fill_(value);
  }
}

void GradientBuckets::start_again() {
  for (Slot& slot : slots_) slot.written = slot.lent = false;
  sent_ = 0;
}

void GradientBuckets::clear() {
  start_again();
  for (Slot& slot : slots_) slot.touched = false;
}

}  // namespace lockstep::detail
