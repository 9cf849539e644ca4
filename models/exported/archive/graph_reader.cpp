#include <algorithm>
#include <unordered_map>

#include <lockstep/models/exported/archive/graph_reader.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/all_gather.h>

namespace lockstep::exported {
namespace {

using Source = Operand::Source;
using Wanted = Operand::Wanted;

class Unsupported : public Error {
 public:
  using Error::Error;
};

// The last two lines of a Python traceback that name a place and show its code.
std::string source_of(const std::string& trace) {
  const std::vector<std::string> lines = split(trim(trace), '\n');
  for (size_t i = lines.size(); i-- > 0;) {
    if (!lines[i].starts_with("File ") || (lines[i].find("/torch/") != std::string::npos && i > 1)) continue;
    const bool has_code = i + 1 < lines.size() && !lines[i + 1].starts_with("File ");
    return has_code ? concat(lines[i], ": ", lines[i + 1].substr(0, 160)) : lines[i];
  }
  return "";
}

// The modules are listed from the outermost inwards, each as "name,path,class;".
std::string block_of(const std::string& modules) {
  for (const std::string& module : split(modules, ';')) {
    const std::vector<std::string> fields = split(module);
    if (fields.size() == 3 && parse_integer(fields[1].substr(fields[1].rfind('.') + 1))) return fields[1];
  }
  return "";
}

Wanted wanted_for(c10::TypePtr type) {
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (type->kind() == c10::TypeKind::TensorType) return Wanted::tensor;
  if (type->kind() == c10::TypeKind::FloatType) return Wanted::fraction;
  const auto list = type->cast<c10::ListType>();
  if (!list) return Wanted::as_it_is;
  switch (list->getElementType()->kind()) {
    case c10::TypeKind::TensorType:
      return Wanted::tensors;
    case c10::TypeKind::OptionalType:
      return Wanted::optional_tensors;
    case c10::TypeKind::FloatType:
      return Wanted::fractions;
    case c10::TypeKind::BoolType:
      return Wanted::booleans;
    case c10::TypeKind::NumberType:
      return Wanted::scalars;
    default:
      return Wanted::integers;
  }
}

Operand fitted(Operand operand, const c10::Argument& argument) {
  operand.wanted = wanted_for(argument.type());
  const bool is_one_number =
      operand.source == Source::slot || (operand.source == Source::constant && operand.constant.isInt());
  if (operand.wanted == Wanted::integers && is_one_number) {
    Operand one = std::move(operand);
    one.wanted = Wanted::as_it_is;
    operand = {.source = Source::list, .wanted = Wanted::integers};
    operand.items.assign(static_cast<size_t>(argument.N().value_or(1)), one);
  }
  std::vector<size_t> slots;
  operand.list_slots(slots);
  if (!slots.empty() || operand.source == Source::device) return operand;
  return {.constant = operand.value({}, at::kCPU)};
}

c10::OperatorHandle find_operator(const std::string& target) {
  const std::vector<std::string> parts = split(target, '.');
  if (parts.size() != 3 || parts[0] != "aten") {
    throw Unsupported(
        "is a custom operator, or one that only Python has. Write that step with PyTorch's own operators");
  }
  if (parts[1] == "from_file" || parts[1] == "_print") throw Unsupported("reaches outside the model. Remove it");
  const auto found =
      c10::Dispatcher::singleton().findSchema({"aten::" + parts[1], parts[2] == "default" ? "" : parts[2]});
  if (!found)
    throw Unsupported("is missing from this LibTorch. Export with the PyTorch version that `train --version` names");
  return *found;
}

Function function_named(const std::string& target, size_t operands) {
  if (target != all_gather_target || operands != 1) return size_operator(target, operands);
  return [](std::span<const c10::IValue> rows) -> c10::IValue { return all_gather_rows(rows.front().toTensor()); };
}

class GraphReader {
 public:
  GraphReader(const Json& graph, const Retyping& retype, std::vector<std::string>& unsupported, int depth)
      : json_(graph), retype_(retype), unsupported_(unsupported), depth_(depth) {}

  Graph read() {
    if (depth_ > 32) throw Error("its graphs are nested too deeply");
    for (const Json& input : json_.at("inputs")) define(input, graph_.inputs);
    for (const Json& node : json_.at("nodes")) add_node(node);
    for (const Json& output : json_.at("outputs")) append_flat(operand_of(output), graph_.outputs);
    return std::move(graph_);
  }

 private:
  static void append_flat(Operand operand, std::vector<Operand>& all) {
    if (operand.source == Source::list) {
      std::ranges::move(operand.items, std::back_inserter(all));
    } else {
      all.push_back(std::move(operand));
    }
  }

  void define(const Json& argument, std::vector<size_t>& slots) {
    const auto [kind, value] = choice_of(argument);
    const auto add = [&](const Json& named) {
      slots.push_back(graph_.add_slot(named.contains("name") ? recorded(named["name"]) : std::nullopt));
      for (const char* key : {"name", "as_name"}) {
        if (named.contains(key)) slot_of_[named[key]] = slots.back();
      }
    };
    if (kind == "as_tensors") {
      for (const Json& each : value) add(each);
    } else {
      add(value);
    }
  }

  Operand named(const Json& name) const {
    const auto found = slot_of_.find(name.get<std::string>());
    if (found == slot_of_.end())
      throw Error("its graph reads ", quote(name.get<std::string>()), ", which nothing has made");
    return {.source = Source::slot, .slot = found->second};
  }

  Operand single(std::string_view kind, const Json& value) const {
    if (kind == "as_none") return {};
    if (kind == "as_tensor") return named(value.at("name"));
    if (kind == "as_name") return named(value);
    if (kind == "as_int") return {.constant = value.get<int64_t>()};
    if (kind == "as_float") return {.constant = retype_(float_of(value))};
    if (kind == "as_bool") return {.constant = value.get<bool>()};
    if (kind == "as_string") return {.constant = value.get<std::string>()};
    if (kind == "as_complex")
      return {.constant = c10::complex<double>(float_of(value.at("real")), float_of(value.at("imag")))};
    if (kind == "as_scalar_type") return {.constant = retype_(scalar_type_of(value))};
    if (kind == "as_memory_format") return {.constant = memory_format_of(value)};
    if (kind == "as_layout") return {.constant = layout_of(value)};
    if (kind == "as_device") return {.source = Source::device};
    if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") {
      const auto [inner_kind, inner] = choice_of(value);
      if (!inner_kind.starts_with("as_sym_") && inner_kind != kind) return single(inner_kind, inner);
    }
    throw Unsupported("takes an argument of the kind ", quote(kind),
                      ", which is not supported. Write that step another way");
  }

  // The name of a list is that of its items with an s.
  Operand operand_of(const Json& argument) const {
    const auto [kind, value] = choice_of(argument);
    if (!value.is_array()) return single(kind, value);
    Operand list{.source = Source::list};
    for (const Json& item : value)
      list.items.push_back(single(std::string_view(kind).substr(0, kind.size() - 1), item));
    return list;
  }

  void add_node(const Json& json) {
    const Json& metadata = json.at("metadata");
    const std::string modules = metadata.value("nn_module_stack", "");
    Node node{.target = json.at("target"),
              .source = source_of(metadata.value("stack_trace", "")),
              .module_class = modules.substr(modules.rfind(',') + 1),
              .block = block_of(modules)};
    if (node.target.starts_with("torch.ops.")) node.target.erase(0, 10);
    // It records types and devices that autocast and this rank's device rightly change.
    if (node.target.starts_with("aten._assert_tensor_metadata.")) return;
    bool supported = true;
    try {
      resolve(json, node);
    } catch (const Unsupported& reason) {
      unsupported_.push_back(concat(node.describe(), ' ', reason.what(), '.'));
      supported = false;
    }
    for (const Json& output : json.at("outputs")) define(output, node.outputs);
    if (supported) graph_.nodes.push_back(std::move(node));
  }

  void resolve(const Json& json, Node& node) {
    const Json& inputs = json.at("inputs");
    if (node.target.starts_with("higher_order.")) {
      resolve_wrapper(inputs, node);
    } else if (const Function function = function_named(node.target, inputs.size())) {
      node.kind = Node::Kind::function;
      node.function = function;
      for (const Json& input : inputs) node.inputs.push_back(operand_of(input.at("arg")));
    } else {
      resolve_aten(json, node);
    }
  }

  void resolve_wrapper(const Json& inputs, Node& node) {
    struct Wrapper {
      Node::Kind kind;
      size_t settings;
      size_t graphs;
    };
    static const std::map<std::string, Wrapper> wrappers{
        {"higher_order.wrap_with_set_grad_enabled", {.kind = Node::Kind::set_grad, .settings = 1, .graphs = 1}},
        {"higher_order.wrap_with_autocast", {.kind = Node::Kind::autocast, .settings = 4, .graphs = 1}},
        {"higher_order.cond", {.kind = Node::Kind::cond, .settings = 1, .graphs = 2}}};
    const auto found = wrappers.find(node.target);
    if (found == wrappers.end())
      throw Unsupported("is control flow other than torch.cond. Write that step another way");
    node.kind = found->second.kind;
    node.settings = found->second.settings;
    for (const Json& input : inputs) {
      if (const Json& argument = input.at("arg"); argument.contains("as_graph")) {
        node.graphs.push_back(GraphReader(argument["as_graph"].at("graph"), retype_, unsupported_, depth_ + 1).read());
      } else {
        append_flat(operand_of(argument), node.inputs);
      }
    }
    const auto fits = [&](const Graph& graph) { return node.settings + graph.inputs.size() == node.inputs.size(); };
    if (node.graphs.size() != found->second.graphs || !std::ranges::all_of(node.graphs, fits)) {
      throw Error(node.target, " does not fit its graph");
    }
  }

  void resolve_aten(const Json& json, Node& node) {
    node.op = find_operator(node.target);
    std::map<std::string, const Json*> given;
    for (const Json& input : json.at("inputs")) given[input.at("name")] = &input.at("arg");
    for (const c10::Argument& argument : node.op->schema().arguments()) {
      const auto entry = given.extract(argument.name());
      if (!entry && !argument.default_value())
        throw Unsupported("lacks its argument ", argument.name(), ". Export the model again");
      node.inputs.push_back(entry ? fitted(operand_of(*entry.mapped()), argument)
                                  : Operand{.constant = *argument.default_value()});
    }
    if (!given.empty()) {
      throw Unsupported("has no argument ", quote(given.begin()->first),
                        " in this LibTorch. Export with the PyTorch version that `train --version` names");
    }
  }

  std::optional<TensorInfo> recorded(const std::string& name) const {
    const Json& all = json_.at("tensor_values");
    if (!all.contains(name)) return std::nullopt;
    TensorInfo info{.type = retype_(scalar_type_of(all[name].at("dtype")))};
    for (const Json& size : all[name].at("sizes"))
      info.sizes.push_back(size.contains("as_int") ? std::optional(size["as_int"].get<int64_t>()) : std::nullopt);
    return info;
  }

  const Json& json_;
  const Retyping& retype_;
  std::vector<std::string>& unsupported_;
  int depth_;
  Graph graph_;
  std::unordered_map<std::string, size_t> slot_of_;
};

}  // namespace

Graph read_graph(const Json& graph, const Retyping& retype, std::vector<std::string>& unsupported) {
  return GraphReader(graph, retype, unsupported, 0).read();
}

}  // namespace lockstep::exported
