#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {

int64_t add_embedding_gradients_by_rows(Graph& graph) {
  return rewrite(graph, pattern::call("embedding.default", {"weight", "indices", "padding"}),
                 [](Node& node, const Bindings& found) {
                   if (node.function != nullptr) return false;  // Its table is frozen.
                   turn_into(node, "embedding",
                             [](auto in) -> c10::IValue {
                               return detail::embedding_by_rows(in[0].toTensor(), in[1].toTensor(), in[2].toInt());
                             },
                             {found.at("weight"), found.at("indices"), found.at("padding")});
                   return true;
                 });
}

}  // namespace lockstep::exported
