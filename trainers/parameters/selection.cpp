#include <algorithm>

#include <fnmatch.h>

#include <lockstep/io/hollow_tensor.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/parameters/selection.h>

namespace lockstep::detail {
namespace {

bool matches(const std::string& pattern, const Parameter& parameter) {
  return std::ranges::any_of(parameter.names,
                             [&](const std::string& name) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
}

std::vector<Parameter> merge_tied(const Weights& weights) {
  std::vector<Parameter> parameters;
  std::map<std::pair<const void*, int64_t>, size_t> at_address;
  for (const auto& entry : weights.parameters) {
    const auto& [name, tensor] = entry;
    if (!tensor.is_leaf()) throw InputError(quote(name), " is the result of a computation. Pass the leaf tensor.");
    const auto address =
        tensor.numel() > 0 ? address_of(tensor) : std::pair<const void*, int64_t>(tensor.unsafeGetTensorImpl(), -1);
    const auto [place, is_new] = at_address.emplace(address, parameters.size());
    Parameter& parameter = is_new ? parameters.emplace_back() : parameters[place->second];
    if (!is_new && !tied(parameter.tensor(), tensor)) {
      throw InputError(quote(name), " and ", quote(parameter.name()),
                       " are different views of one memory. Register one parameter, and take the view in forward.");
    }
    parameter.names.push_back(name);
    const auto is_this = [&](const at::Tensor& leaf) { return leaf.is_same(entry.second); };
    if (std::ranges::none_of(parameter.leaves, is_this)) parameter.leaves.push_back(tensor);
  }
  return parameters;
}

void require_match(const std::string& flag, const std::string& pattern, const std::vector<Parameter>& parameters) {
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters) {
    if (matches(pattern, parameter)) return;
    names.insert(names.end(), parameter.names.begin(), parameter.names.end());
  }
  throw InputError(flag, " matches nothing: ", unknown_name("parameter", pattern, names), " A * stands for any text.");
}

void require_one_float_type(const std::vector<Parameter>& trained) {
  if (trained.empty())
    throw InputError("no parameter is left to train. Check ", option("freeze"), " and requires_grad.");
  const at::ScalarType type = trained.front().tensor().scalar_type();
  for (const Parameter& parameter : trained) {
    if (parameter.tensor().scalar_type() != type || (type != at::kFloat && type != at::kDouble)) {
      throw InputError("an optimizer's parameters must be all fp32 or all fp64, but ", quote(parameter.name()), " is ",
                       parameter.tensor().scalar_type(),
                       ". For bf16 or fp16, keep them in fp32 and set the precision.");
    }
  }
}

}  // namespace

SelectedParameters select_parameters(const Weights& weights, const OptimizerOptions& options) {
  const std::vector<Parameter> all = merge_tied(weights);
  for (const std::string& pattern : options.freeze) require_match(option("freeze"), pattern, all);

  SelectedParameters selected;
  for (Parameter parameter : all) {
    const auto named = [&](const std::string& pattern) { return matches(pattern, parameter); };
    if (std::ranges::any_of(options.freeze, named)) {
      for (const at::Tensor& leaf : parameter.leaves) {
        if (leaf.requires_grad()) selected.frozen_by_pattern.push_back(leaf.requires_grad_(false));
      }
    }
    const auto group = std::ranges::find_if(options.groups, named, &ParameterGroup::pattern);
    const ParameterGroup own = group != options.groups.end() ? *group : ParameterGroup{};
    parameter.lr = own.lr.value_or(options.lr);
    const int64_t dimensions = parameter.tensor().dim() - (options.complex_pairs.contains(parameter.name()) ? 1 : 0);
    parameter.weight_decay = own.weight_decay.value_or(dimensions >= 2 ? options.weight_decay : 0);
    const bool trained =
        std::ranges::any_of(parameter.leaves, [](const at::Tensor& leaf) { return leaf.requires_grad(); });
    (trained ? selected.trained : selected.frozen).push_back(std::move(parameter));
  }
  require_one_float_type(selected.trained);
  for (const ParameterGroup& group : options.groups) require_match(option("group"), group.pattern, selected.trained);
  return selected;
}

void require_still_frozen(const SelectedParameters& selected) {
  for (const Parameter& parameter : selected.frozen) {
    if (!parameter.tensor().requires_grad()) continue;
    throw Error(quote(parameter.name()),
                " was frozen when its optimizer was made, and now requires a gradient. "
                "To thaw it later, make the optimizer first and turn requires_grad off after that.");
  }
}

}  // namespace lockstep::detail
