// A linear layer's graph is weight -> transpose -> mm or addmm, and that node's backward makes the weight's gradient
// with one aten::mm. Every operator passes the dispatcher's BackendSelect stage, which mm has no use for, so a kernel
// there can give that call its output.

#include <ATen/ops/mm.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>

#include <lockstep/trainers/detail/gradient_placement.h>

namespace lockstep::detail {
namespace {

thread_local const GradientPlacement* current = nullptr;

at::Tensor mm(c10::DispatchKeySet keys, const at::Tensor& left, const at::Tensor& right) {
  const c10::DispatchKeySet rest =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  const bool plain = current != nullptr && rest.highestPriorityTypeId() == c10::DispatchKey::CPU;
  at::Tensor place = plain ? current->place_of_product(left, right) : at::Tensor();
  return place.defined() ? at::_ops::mm_out::redispatch(rest, left, right, place)
                         : at::_ops::mm::redispatch(rest, left, right);
}

// The accumulator behind the running node's second matrix, if that is a transposed leaf.
const void* transposed_operand() {
  const auto node = torch::autograd::get_current_node();
  if (!node || (node->name() != "AddmmBackward0" && node->name() != "MmBackward0")) return nullptr;
  const auto& transpose = node->next_edges().back().function;
  return transpose && transpose->name() == "TBackward0" ? transpose->next_edge(0).function.get() : nullptr;
}

}  // namespace

GradientPlacement::GradientPlacement(Find find, std::function<void(const void*)> taken)
    : find_(std::move(find)), taken_(std::move(taken)) {
  static const torch::Library registration = [] {
    torch::Library kernels(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    kernels.impl("mm", TORCH_FN(mm));
    return kernels;
  }();
  current = this;
}

GradientPlacement::~GradientPlacement() { current = nullptr; }

at::Tensor GradientPlacement::place_of_product(const at::Tensor& left, const at::Tensor& right) const {
  const void* accumulator = transposed_operand();
  const auto [gradient, weight] = accumulator != nullptr ? find_(accumulator) : Place{};
  // The node's other product, the input's gradient, is the one that has the weight as a factor.
  if (!gradient.defined() || left.const_data_ptr() == weight || right.const_data_ptr() == weight || left.dim() != 2 ||
      right.dim() != 2 || left.dtype() != gradient.dtype() ||
      gradient.sizes() != at::IntArrayRef({left.size(0), right.size(1)})) {
    return {};
  }
  taken_(accumulator);
  return at::from_blob(gradient.data_ptr(), gradient.sizes(), gradient.options());
}

}  // namespace lockstep::detail
