#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {

int64_t fuse_swiglu(Graph& graph) {
  using namespace pattern;
  return rewrite(graph, times(call("silu.default", {"gate"}), "up"), [&](Node& node, const Bindings& found) {
    if (float_tensor(graph, found.at("up")) == nullptr) return false;
    turn_into(node, "swiglu", [](auto in) -> c10::IValue { return detail::swiglu(in[0].toTensor(), in[1].toTensor()); },
              {found.at("gate"), found.at("up")});
    return true;
  });
}

}  // namespace lockstep::exported
