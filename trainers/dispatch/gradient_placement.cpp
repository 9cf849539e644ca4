// A linear layer's graph is weight [-> transpose] -> mm or addmm, and that node's backward makes the weight's gradient
// with one aten::mm. gemm_override.cpp asks here where that is to go.

#include <torch/csrc/autograd/function.h>

#include <lockstep/trainers/dispatch/gradient_placement.h>

namespace lockstep::detail {
namespace {

thread_local const GradientPlacement* current = nullptr;

// The accumulator behind the running node's second matrix, if that is a leaf or its transpose.
const void* second_operand() {
  const auto node = torch::autograd::get_current_node();
  if (!node || (node->name() != "AddmmBackward0" && node->name() != "MmBackward0")) return nullptr;
  const auto& transpose = node->next_edges().back().function;
  return transpose && transpose->name() == "TBackward0" ? transpose->next_edge(0).function.get() : transpose.get();
}

}  // namespace

GradientPlacement::GradientPlacement(Find find, std::function<void(const void*)> taken, Take take)
    : find_(std::move(find)), taken_(std::move(taken)), take_(std::move(take)) {
  current = this;
}

GradientPlacement::~GradientPlacement() { current = nullptr; }

at::Tensor GradientPlacement::place_of_product(const at::Tensor& left, const at::Tensor& right) {
  const void* accumulator = current != nullptr ? second_operand() : nullptr;
  const auto [gradient, weight] = accumulator != nullptr ? current->find_(accumulator) : Place{};
  // The node's other product, the input's gradient, is the one that has the weight as a factor.
  if (!gradient.defined() || left.const_data_ptr() == weight || right.const_data_ptr() == weight || left.dim() != 2 ||
      right.dim() != 2 || left.dtype() != gradient.dtype() ||
      gradient.sizes() != at::IntArrayRef({left.size(0), right.size(1)})) {
    return {};
  }
  current->taken_(accumulator);
  return at::from_blob(gradient.data_ptr(), gradient.sizes(), gradient.options());
}

bool put_gradient(const at::Tensor& weight, WriteGradient write) {
  namespace autograd = torch::autograd;
  // A hook on the weight must see its whole gradient.
  if (current == nullptr || c10::GradMode::is_enabled() || !weight.is_leaf() || !autograd::impl::hooks(weight).empty())
    return false;
  return current->take_(autograd::impl::try_get_grad_accumulator(weight).get(), std::move(write));
}

}  // namespace lockstep::detail
