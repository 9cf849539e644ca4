#include <lockstep/models/exported/archive/signature.h>
#include <lockstep/runtime/error.h>

namespace lockstep::exported {
namespace {

ExportedTensor::Size size_of(const Json& size, const Json& ranges) {
  if (size.contains("as_int")) return {.least = size["as_int"], .most = size["as_int"].get<int64_t>()};
  // Only a bare symbol has a range of its own; a size that is worked out from others follows from theirs.
  const std::string expression = size.at("as_expr").at("expr_str");
  constexpr std::string_view symbol = "Symbol('";
  const std::string name = expression.starts_with(symbol) ? split(expression.substr(symbol.size()), '\'').at(0) : "";
  if (!ranges.contains(name)) return {};
  const Json& range = ranges[name];
  // Export treats 0 and 1 apart, and so records a least size of 2 for any size.
  const int64_t least = range.at("min_val").is_null() ? 0 : range["min_val"].get<int64_t>();
  return {.least = least <= 2 ? 0 : least,
          .most = range.at("max_val").is_null() ? std::nullopt : std::optional(range["max_val"].get<int64_t>())};
}

// Dictionaries list their keys, data classes their fields first, and named tuples name their type.
Json keys_of(const Json& container, const Json& named_tuples) {
  const Json& context = container.at("context");
  if (!context.is_string()) return nullptr;
  if (named_tuples.contains(context.get<std::string>()))
    return named_tuples[context.get<std::string>()].at("field_names");
  const Json keys = Json::parse(context.get<std::string>(), nullptr, /*allow_exceptions=*/false);
  return keys.is_array() && !keys.empty() && keys.front().is_array() ? keys.front() : keys;
}

void name_leaves(const Json& tree, const std::string& name, const Json& named_tuples, int depth,
                 std::vector<std::string>& names) {
  if (depth > 16) throw Error("its outputs are nested too deeply");
  if (tree.at("type").is_null()) {
    names.push_back(name.empty() ? "output_0" : name);
    return;
  }
  const Json keys = keys_of(tree, named_tuples);
  const Json& children = tree.at("children_spec");
  for (size_t i = 0; i < children.size(); ++i) {
    const bool has_key = keys.is_array() && i < keys.size() && keys[i].is_string();
    const std::string key = has_key ? keys[i].get<std::string>() : concat(name.empty() ? "output_" : "", i);
    name_leaves(children[i], name.empty() ? key : concat(name, '_', key), named_tuples, depth + 1, names);
  }
}

}  // namespace

ExportedTensor describe_value(const Json& program, const std::string& value, const Retyping& retype) {
  const Json& meta = program.at("graph_module").at("graph").at("tensor_values").at(value);
  ExportedTensor tensor{.name = value, .type = retype(scalar_type_of(meta.at("dtype")))};
  for (const Json& size : meta.at("sizes")) tensor.sizes.push_back(size_of(size, program.at("range_constraints")));
  return tensor;
}

std::vector<std::string> output_names(const Json& program) {
  const Json& module = program.at("graph_module");
  const Json tree = Json::parse(module.at("module_call_graph").at(0).at("signature").at("out_spec").get<std::string>());
  const Json none = Json::object();
  std::vector<std::string> names;
  name_leaves(tree.at(1), "",
              module.contains("treespec_namedtuple_fields") ? module["treespec_namedtuple_fields"] : none, 0, names);
  return names;
}

}  // namespace lockstep::exported
