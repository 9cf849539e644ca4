#include <numbers>

#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {

int64_t fuse_gelu(Graph& graph) {
  using namespace pattern;
  const auto gated_by = [](const Pattern& gate) { return times(times("x", 0.5), plus(gate, 1)); };
  const Pattern cubic = plus("x", times(call("pow.Tensor_Scalar", {"x", 3}), 0.044715));
  const Pattern by_tanh =
      gated_by(call("tanh.default", {times(cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)}));
  const Pattern by_erf = gated_by(call("erf.default", {call("div.Tensor", {"x", std::numbers::sqrt2})}));

  const auto to_tanh_gelu = [&](Node& node, const Bindings& found) {
    const bool is_exact = found.contains("form") && found.at("form").constant != c10::IValue("tanh");
    if (is_exact || float_tensor(graph, found.at("x")) == nullptr) return false;
    turn_into(node, "tanh_gelu", [](auto in) -> c10::IValue { return detail::tanh_gelu(in[0].toTensor()); },
              {found.at("x")});
    return true;
  };
  const auto to_gelu = [&](Node& node, const Bindings& found) {
    if (float_tensor(graph, found.at("x")) == nullptr) return false;
    Node fused = aten_node("gelu.default", {found.at("x")}, node.outputs.front());
    fused.block = node.block;
    node = std::move(fused);
    return true;
  };
  return rewrite(graph, by_tanh, to_tanh_gelu) + rewrite(graph, call("gelu.default", {"x", "form"}), to_tanh_gelu) +
         rewrite(graph, by_erf, to_gelu);
}

}  // namespace lockstep::exported
