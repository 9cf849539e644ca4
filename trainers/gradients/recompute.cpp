#include <numeric>
#include <unordered_set>

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <lockstep/trainers/recompute.h>

namespace lockstep {
namespace {

using Tensors = std::vector<at::Tensor>;
namespace autocast = at::autocast;

// All besides its inputs that a forward pass depends on, and may change.
class Circumstances {
 public:
  Circumstances(const NamedTensors& buffers, c10::Device device)
      : device_(device.type()),
        mixed_(autocast::is_autocast_enabled(device_)),
        mixed_type_(autocast::get_autocast_dtype(device_)) {
    for (const c10::Device each : {c10::Device(c10::kCPU), device}) {
      const at::Generator generator = at::globalContext().defaultGenerator(each);
      random_.emplace_back(generator, generator.get_state());
    }
    for (const auto& [name, buffer] : buffers) buffers_.emplace_back(buffer.variable_data(), buffer.detach().clone());
  }

  void restore() {
    autocast::set_autocast_enabled(device_, mixed_);
    autocast::set_autocast_dtype(device_, mixed_type_);
    for (auto& [generator, state] : random_) generator.set_state(state);
    for (const auto& [buffer, values] : buffers_) buffer.copy_(values);
  }

 private:
  c10::DeviceType device_;
  bool mixed_;
  at::ScalarType mixed_type_;
  std::vector<std::pair<at::Generator, at::Tensor>> random_;
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers_;
};

struct Call : torch::CustomClassHolder {
  Call(CheckpointedFunction run, Tensors trained, NamedTensors kept, c10::Device where)
      : function(std::move(run)),
        parameters(std::move(trained)),
        buffers(std::move(kept)),
        device(where),
        before(buffers, device) {}

  // A cast of a weight that autocast kept from one pass would have the wrong history for the other.
  Tensors operator()(const Tensors& inputs) const {
    const auto restore = c10::make_scope_exit(
        [cached = autocast::is_autocast_cache_enabled()] { autocast::set_autocast_cache_enabled(cached); });
    autocast::set_autocast_cache_enabled(false);
    return function(inputs);
  }

  CheckpointedFunction function;
  Tensors parameters;
  NamedTensors buffers;
  c10::Device device;
  Circumstances before;
};

void require_only(const Tensors& leaves, const Tensors& outputs) {
  std::unordered_set<const void*> seen;
  for (const at::Tensor& leaf : leaves) seen.insert(leaf.unsafeGetTensorImpl());
  std::vector<torch::autograd::Node*> pending;
  for (const at::Tensor& output : outputs) pending.push_back(output.grad_fn().get());
  while (!pending.empty()) {
    torch::autograd::Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(node);
    if (leaf != nullptr && !seen.contains(leaf->variable.unsafeGetTensorImpl())) {
      throw Error("recompute: the function depends on a tensor of shape ", leaf->variable.sizes(),
                  " that needs a gradient, and is neither among its weights nor an input. Pass it as one of them.");
    }
    for (const auto& edge : node->next_edges()) pending.push_back(edge.function.get());
  }
}

// The parameters are inputs of this node, so each gets one gradient, through the outer backward pass.
struct Recompute : torch::autograd::Function<Recompute> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList inputs_and_parameters,
                         const c10::intrusive_ptr<Call>& call) {
    context->set_materialize_grads(false);
    context->saved_data["call"] = c10::IValue::make_capsule(call);
    context->save_for_backward(inputs_and_parameters.vec());
    const Tensors inputs = inputs_and_parameters.slice(0, inputs_and_parameters.size() - call->parameters.size()).vec();
    const auto writes = [&] {
      return std::transform_reduce(inputs.begin(), inputs.end(), int64_t{0}, std::plus(),
                                   std::mem_fn(&at::Tensor::_version));
    };
    const int64_t writes_before = writes();
    Tensors outputs = (*call)(inputs);
    if (writes() != writes_before)
      throw Error("recompute: the function changes its input, and would do so twice. Have it work on a copy.");
    return outputs;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    if (c10::GradMode::is_enabled()) throw Error("recompute gives no second derivatives. Run that part without it.");
    const auto call = c10::static_intrusive_pointer_cast<Call>(context->saved_data["call"].toCapsule());
    Tensors sources = context->get_saved_variables();
    sources.resize(sources.size() - call->parameters.size());
    for (at::Tensor& input : sources) input = input.detach().requires_grad_(input.requires_grad());

    Circumstances now(call->buffers, call->device);
    const auto come_back = c10::make_scope_exit([&] { now.restore(); });
    call->before.restore();
    const c10::AutoGradMode with_gradients(true);
    const Tensors outputs = (*call)(sources);
    autocast::set_autocast_enabled(call->device.type(), false);

    sources.insert(sources.end(), call->parameters.begin(), call->parameters.end());
    require_only(sources, outputs);
    Tensors roots;
    Tensors seeds;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].requires_grad() || !gradients[i].defined()) continue;
      roots.push_back(outputs[i]);
      seeds.push_back(gradients[i]);
    }
    Tensors wanted;
    std::ranges::copy_if(sources, std::back_inserter(wanted), &at::Tensor::requires_grad);
    const Tensors found = roots.empty()
                              ? Tensors(wanted.size())
                              : torch::autograd::grad(roots, wanted, seeds, false, false, /*allow_unused=*/true);
    Tensors result(sources.size() + 1);  // The last is for `call`.
    for (size_t i = 0, next = 0; i < sources.size(); ++i) {
      if (sources[i].requires_grad()) result[i] = found[next++];
    }
    return result;
  }
};

}  // namespace

Tensors recompute(const Weights& weights, const CheckpointedFunction& function, const Tensors& inputs) {
  Tensors parameters;
  for (const auto& named : weights.parameters) {
    const bool listed =
        std::ranges::any_of(parameters, [&](const at::Tensor& each) { return each.is_same(named.second); });
    if (named.second.requires_grad() && !torch::autograd::impl::hooks(named.second).empty()) {
      throw Error("recompute would run the hook on ", quote(named.first),
                  " twice. Remove it, or run that part without recompute.");
    }
    if (named.second.requires_grad() && !listed) parameters.push_back(named.second);
  }
  Tensors all = inputs;
  all.insert(all.end(), parameters.begin(), parameters.end());
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(all, &at::Tensor::requires_grad)) return function(inputs);
  const auto on_device = std::ranges::find_if_not(all, &at::Tensor::is_cpu);
  const c10::Device device = on_device == all.end() ? at::kCPU : on_device->device();
  return Recompute::apply(at::TensorList(all),
                          c10::make_intrusive<Call>(function, parameters, weights.buffers, device));
}

}  // namespace lockstep
