#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {

int64_t fuse_rms_norm(Graph& graph) {
  using namespace pattern;
  const Pattern mean_square = call("mean.dim", {call("pow.Tensor_Scalar", {"x", 2}), "axis", /*keepdim=*/1});
  const Pattern normalised = times(call("rsqrt.default", {plus(mean_square, "eps")}), "x");
  return rewrite(graph, times(maybe_cast(normalised), "weight"), [&](Node& node, const Bindings& found) {
    const TensorInfo* x = float_tensor(graph, found.at("x"));
    const TensorInfo* weight = float_tensor(graph, found.at("weight"));
    const std::optional<double> eps = number_in(found.at("eps"));
    if (x == nullptr || weight == nullptr || weight->sizes.size() != 1 || !eps || !is_last_axis(found.at("axis"), *x))
      return false;
    turn_into(
        node, "rms_norm",
        [](auto in) -> c10::IValue { return detail::rms_norm(in[0].toTensor(), in[1].toTensor(), in[2].toDouble()); },
        {found.at("x"), found.at("weight"), {.constant = *eps}});
    return true;
  });
}

}  // namespace lockstep::exported
