#include <ATen/autocast_mode.h>
#include <ATen/ops/to_native.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>

#include <lockstep/trainers/gradients/autograd_node.h>
#include <lockstep/trainers/gradients/weight_casts.h>

namespace lockstep::detail {
namespace {

namespace autograd = torch::autograd;

thread_local WeightCasts::Pass* current = nullptr;

struct CastBackward final : autograd::Node {
  CastBackward(GradientSink::Intake to, size_t index, const at::Tensor& weight)
      : Node(autograd::collect_next_edges(weight)), intake(std::move(to)), parameter(index) {}

  // Any other backward pass gets the gradient in the usual way, and autograd casts it.
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    const auto* plan = autograd::get_current_graph_task_exec_info();
    const bool accumulates =
        plan != nullptr && plan->contains(next_edge(0).function.get()) && plan->at(next_edge(0).function.get()).needed_;
    if (accumulates && !c10::GradMode::is_enabled() && intake(parameter, gradients.front())) return {at::Tensor()};
    return std::move(gradients);
  }

  GradientSink::Intake intake;
  size_t parameter;
};

// LibTorch's Linear multiplies by `weight.t()`, and so that is what autocast casts.
bool is_transposed_leaf(const at::Tensor& tensor) {
  if (tensor.dim() != 2 || !tensor.is_view() || !tensor.grad_fn() || !tensor.grad_fn()->tensor_pre_hooks().empty())
    return false;
  const at::TensorBase& base = tensor._base();
  return base.dim() == 2 && base.storage_offset() == tensor.storage_offset() && base.size(0) == tensor.size(1) &&
         base.size(1) == tensor.size(0) && base.stride(0) == tensor.stride(1) && base.stride(1) == tensor.stride(0);
}

at::Tensor to(const at::Tensor& self, at::ScalarType type, bool non_blocking, bool copy,
              std::optional<at::MemoryFormat> format) {
  // Autocast switches itself off while it casts, so this leaves a model's own casts alone.
  if (current != nullptr && at::isReducedFloatingType(type) && !copy && !format &&
      !at::autocast::is_autocast_enabled(self.device().type())) {
    const bool transposed = is_transposed_leaf(self);
    const at::Tensor cast = current->cast(transposed ? at::Tensor(self._base()) : self, type);
    if (cast.defined()) return transposed ? cast.t() : cast;
  }
  return at::native::to(self, type, non_blocking, copy, format);
}

OperatorOverride override_casts(c10::Device device) {
  return override_operators("casts", autograd_key(device),
                            [](torch::Library& kernels) { kernels.impl("to.dtype", TORCH_FN(to)); });
}

}  // namespace

WeightCasts::WeightCasts(const FlatWeights& weights, const GradientBuckets& gradients)
    : weights_(weights), intake_(gradients.intake()), override_(override_casts(weights.values().device())) {
  for (size_t parameter = 0; parameter < weights.parameters().size(); ++parameter) {
    for (const at::Tensor& leaf : weights.parameters()[parameter].leaves)
      parameter_of_leaf_[leaf.unsafeGetTensorImpl()] = parameter;
  }
}

WeightCasts::Pass::Pass(const WeightCasts& casts) : casts_(casts), outer_(std::exchange(current, this)) {}

WeightCasts::Pass::~Pass() { current = outer_; }

at::Tensor WeightCasts::Pass::cast(const at::Tensor& weight, at::ScalarType type) {
  const auto found = casts_.parameter_of_leaf_.find(weight.unsafeGetTensorImpl());
  if (found == casts_.parameter_of_leaf_.end() || (all_.defined() && all_.scalar_type() != type) ||
      !weight.is_alias_of(casts_.weights_.values()) || !autograd::impl::hooks(weight).empty()) {
    return {};
  }
  at::Tensor view;
  {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    if (!all_.defined()) all_ = casts_.weights_.values().to(type);
    view = all_.as_strided(weight.sizes(), weight.strides(), weight.storage_offset());
  }
  if (c10::GradMode::is_enabled() && weight.requires_grad())
    autograd::create_gradient_edge(view, make_node<CastBackward>(casts_.intake_, found->second, weight));
  return view;
}

}  // namespace lockstep::detail
