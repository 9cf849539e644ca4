#include <algorithm>

#include <lockstep/models/exported/model/graph_wiring.h>

namespace lockstep::exported {

ModelNeeds needs_of_graphs(const ExportedFacts& facts, const std::string& labels) {
  ModelNeeds needs{.form = ModelNeeds::Form::graphs, .has_own_tokens = true};
  for (const ExportedTensor& input : facts.inputs) {
    if (input.name == "batch" || input.name == "ptr" || input.name == labels) continue;
    (input.is_target ? needs.graph_targets : needs.graph_inputs).push_back(input.name);
  }
  return needs;
}

std::string mask_of_nodes(const ExportedFacts& facts) {
  const auto is_mask = [](const ExportedTensor& input) {
    return input.is_target && input.has_node_rows && input.type == at::kBool && input.sizes.size() == 1 &&
           input.name.ends_with("mask");
  };
  if (std::ranges::count_if(facts.inputs, is_mask) != 1) return "";
  return "input/" + std::ranges::find_if(facts.inputs, is_mask)->name;
}

TensorMap inputs_of_graphs(const ExportedFacts& facts, const std::string& labels, const Batch& batch) {
  TensorMap inputs;
  for (const ExportedTensor& input : facts.inputs) {
    std::vector<int64_t> shape;
    for (const ExportedTensor::Size& size : input.sizes) shape.push_back(size.is_fixed() ? size.least : -1);
    const auto found = batch.find(input.name == labels ? "y" : "input/" + input.name);
    if (found == batch.end()) {
      const at::Tensor& like = batch.at(input.has_node_rows ? "input/batch" : "x");
      std::ranges::replace(shape, -1, like.size(0));
      inputs[input.name] = at::zeros(shape, like.options().dtype(input.type));
      continue;
    }
    const at::Tensor& values = found->second;
    const bool may_reshape = input.name == labels && std::ranges::count(shape, -1) == 1;
    if (may_reshape && values.numel() == 0) std::ranges::replace(shape, -1, 0);
    const bool has_pairs = c10::isComplexType(input.type) && values.dim() > std::ssize(shape);
    inputs[input.name] =
        (has_pairs ? at::view_as_complex(values) : (may_reshape ? values.reshape(shape) : values)).to(input.type);
  }
  return inputs;
}

}  // namespace lockstep::exported
