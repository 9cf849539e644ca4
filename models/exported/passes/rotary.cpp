#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {

int64_t fuse_rotary(Graph& graph) {
  using namespace pattern;
  const Pattern first = call("slice.Tensor", {maybe_cast("x"), "axis", 0.0, "half"});
  const Pattern second = call("slice.Tensor", {maybe_cast("x"), "axis", "half", "end"});
  const Pattern turned = call("cat.default", {list({call("neg.default", {second}), first}), "joined"});
  return rewrite(graph, plus(times("x", "cos"), times(turned, "sin")), [&](Node& node, const Bindings& found) {
    const TensorInfo* x = float_tensor(graph, found.at("x"));
    if (x == nullptr || !is_last_axis(found.at("axis"), *x) || !is_last_axis(found.at("joined"), *x)) return false;
    const auto width = static_cast<double>(x->sizes.back().value_or(-1));
    if (number_in(found.at("half")) != width / 2 || number_in(found.at("end")) < width ||
        float_tensor(graph, found.at("cos")) == nullptr || float_tensor(graph, found.at("sin")) == nullptr) {
      return false;
    }
    turn_into(
        node, "rotary",
        [](auto in) -> c10::IValue { return detail::rotary(in[0].toTensor(), in[1].toTensor(), in[2].toTensor()); },
        {found.at("x"), found.at("cos"), found.at("sin")});
    return true;
  });
}

}  // namespace lockstep::exported
