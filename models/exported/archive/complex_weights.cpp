#include <lockstep/models/exported/archive/complex_weights.h>
#include <lockstep/models/exported/passes/pattern.h>
#include <lockstep/runtime/text.h>

namespace lockstep::exported {

void join_complex_pairs(Program& program, ExportedFacts& facts) {
  Graph& graph = program.graph;
  const std::vector<InputUse> uses = uses_of_inputs(graph);
  const auto slot = [](size_t index) { return Operand{.source = Operand::Source::slot, .slot = index}; };
  std::vector<Node> joins;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Program::Input& input = program.inputs[i];
    const size_t whole = graph.inputs[i];
    if (!input.tensor.defined() || !graph.slots[whole] || !c10::isComplexType(graph.slots[whole]->type)) continue;
    if (uses[i].written || input.replaced_by) {
      facts.unsupported.push_back(concat("it changes the complex ", quote(input.spec.name),
                                         " in forward. Keep that as ",
                                         "torch.view_as_real gives it, and export again."));
    }
    if (input.kind != Program::Input::Kind::constant) facts.complex_weights.insert(input.spec.name);
    TensorInfo part{.type = input.tensor.scalar_type(), .sizes = graph.slots[whole]->sizes};
    const std::array parts{graph.add_slot(part), graph.add_slot(part)};
    part.sizes.emplace_back(2);
    graph.inputs[i] = graph.add_slot(part);
    // A view would need the weight to start at an even place of the optimizer's buffer.
    for (const int64_t index : {0, 1}) {
      joins.push_back(aten_node("select.int", {slot(graph.inputs[i]), {.constant = -1}, {.constant = index}},
                                parts.at(static_cast<size_t>(index))));
    }
    joins.push_back(aten_node("complex.default", {slot(parts[0]), slot(parts[1])}, whole));
  }
  graph.nodes.insert(graph.nodes.begin(), joins.begin(), joins.end());
}

}  // namespace lockstep::exported
