#include <algorithm>

#include <lockstep/cli/setup/method_inputs.h>

namespace lockstep::cli {
namespace {

// The method's own floating-point type has become that of --precision.
std::string describe_sample(ExportedTensor batch) {
  if (at::isFloatingType(batch.type)) batch.type = at::kFloat;
  if (at::isComplexType(batch.type)) batch.type = at::kComplexFloat;
  batch.sizes.erase(batch.sizes.begin());
  return batch.describe();
}

bool takes_input_of_run(const ExportedTensor& own, const ExportedFacts& forward, const DataOptions& data) {
  std::vector<ExportedTensor> inputs = forward.inputs;
  const std::optional<ExportedTensor> labels = Wiring::labels_of(forward);
  std::erase_if(
      inputs, [&](const auto& each) { return each.name == "attention_mask" || (labels && each.name == labels->name); });
  if (std::ranges::count(inputs, own.name, &ExportedTensor::name) > 0) return own.name == inputs.front().name;
  const auto is_alike = [&](const ExportedTensor& each) { return describe_sample(each) == describe_sample(own); };
  if (!is_alike(inputs.front())) return false;
  if (std::ranges::count_if(inputs, is_alike) == 1) return true;
  if (data.inputs.empty()) {
    throw InputError("the method's input ", quote(own.name),
                     " could be any of several that forward has. Name its field ", "with --input.");
  }
  return std::ranges::none_of(inputs.begin() + 1, inputs.end(),
                              [&](const auto& each) { return lowercase(each.name) == lowercase(data.inputs.front()); });
}

}  // namespace

void fit_inputs_to_method(World& world, const std::filesystem::path& archive, const ModelChoice& method,
                          DataOptions& data) {
  const ExportedTensor& own = method.wiring()->main_input();
  if (!method.facts().takes_graphs && !takes_input_of_run(own, inspect_exported(archive), data)) {
    DataOptions plain = data;
    plain.preprocessing.reset();
    plain.ignored.clear();
    plain.train = std::exchange(plain.test, {});
    if (plain.inputs.empty() && own.name != "x") plain.inputs = {own.name};
    plain.target = Target::inputs;
    plain.normalize = Normalize::none;
    data.preprocessing = load_data(world, plain).preprocessing;
  }
  Preprocessing& learnt = *data.preprocessing;
  learnt.label = "output";
  learnt.class_names.clear();
  learnt.target_shape.clear();
}

}  // namespace lockstep::cli
