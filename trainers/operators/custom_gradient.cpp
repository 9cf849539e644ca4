#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <lockstep/trainers/kernels/parallel.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/operators/custom_gradient.h>

namespace lockstep::detail {
namespace {

struct HeldOperator : torch::CustomClassHolder {
  HeldOperator(CustomGradient given, size_t count) : custom(std::move(given)), inputs(count) {}

  CustomGradient custom;
  size_t inputs;
};

Tensors differentiate_reference(const CustomGradient& custom, Tensors inputs, const at::Tensor& gradient,
                                const std::vector<bool>& wanted) {
  Tensors sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = inputs[i].alias();  // One input may be another, or have been computed from it.
    if (wanted[i]) sources.push_back(inputs[i]);
  }
  const Tensors found =
      torch::autograd::grad({custom.reference(inputs)}, sources, {gradient}, true, /*create_graph=*/true);
  Tensors gradients(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

struct FusedOperator : torch::autograd::Function<FusedOperator> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList inputs,
                            const c10::intrusive_ptr<HeldOperator>& held) {
    Tensors saved = held->custom.reference ? inputs.vec() : Tensors();
    at::Tensor result = held->custom.forward(inputs.vec(), saved);
    held->custom.forward = nullptr;
    context->save_for_backward(std::move(saved));
    context->saved_data["operator"] = c10::IValue::make_capsule(held);
    return result;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const auto held = c10::static_intrusive_pointer_cast<HeldOperator>(context->saved_data["operator"].toCapsule());
    std::vector<bool> wanted(held->inputs);
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = context->needs_input_grad(i);
    Tensors saved = context->get_saved_variables();
    const bool by_reference = c10::GradMode::is_enabled() && held->custom.reference;
    if (by_reference) saved.resize(held->inputs);
    Tensors result = by_reference ? differentiate_reference(held->custom, saved, gradients.front(), wanted)
                                  : held->custom.backward(gradients.front(), saved, wanted);
    result.resize(held->inputs + 1);  // The last is for `held`.
    return result;
  }
};

}  // namespace

at::Tensor run_with_gradient(CustomGradient custom, const Tensors& inputs) {
  return FusedOperator::apply(at::TensorList(inputs),
                              c10::make_intrusive<HeldOperator>(std::move(custom), inputs.size()));
}

void for_ranges(int64_t rows, int64_t rows_in_range, const std::function<void(int64_t, int64_t)>& work) {
  for_each_in_parallel(static_cast<size_t>((rows + rows_in_range - 1) / rows_in_range), [&](size_t range) {
    const int64_t begin = static_cast<int64_t>(range) * rows_in_range;
    work(begin, std::min(rows, begin + rows_in_range));
  });
}

at::Tensor upload(const at::Tensor& tensor, c10::Device device) {
  if (!tensor.is_cpu() || device.is_cpu()) return tensor;
  return tensor.contiguous().pin_memory().to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

}  // namespace lockstep::detail
