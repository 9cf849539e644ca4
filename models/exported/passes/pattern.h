#pragma once

#include <map>

#include <lockstep/models/exported/graph/graph.h>

// Finding an expression in a graph, and putting one operator in its place.
namespace lockstep::exported {

struct Pattern {
  enum class Kind : uint8_t { named, number, call, list, cast };

  /// Anything; but the same wherever that name appears.
  Pattern(const char* name) : text(name) {}                     // NOLINT(google-explicit-constructor)
  Pattern(double value) : kind(Kind::number), number(value) {}  // NOLINT(google-explicit-constructor)
  Pattern(Kind of_kind, std::string target, std::vector<Pattern> inner)
      : kind(of_kind), text(std::move(target)), operands(std::move(inner)) {}

  Kind kind = Kind::named;
  std::string text;
  double number = 0;
  std::vector<Pattern> operands;
};

namespace pattern {

/// An operator of ATen, such as "tanh.default". Arguments that are left out must have their default values.
inline Pattern call(const std::string& name, std::vector<Pattern> operands) {
  return {Pattern::Kind::call, "aten." + name, std::move(operands)};
}
inline Pattern list(std::vector<Pattern> items) { return {Pattern::Kind::list, "", std::move(items)}; }
/// `inner`, perhaps cast to the type that it had at export.
inline Pattern maybe_cast(const Pattern& inner) { return {Pattern::Kind::cast, "", {inner}}; }
/// These two match their operands in either order.
inline Pattern plus(const Pattern& one, const Pattern& other) { return call("add.Tensor", {one, other}); }
inline Pattern times(const Pattern& one, const Pattern& other) { return call("mul.Tensor", {one, other}); }

}  // namespace pattern

using Bindings = std::map<std::string, Operand>;

/// Offers `replace` each node whose result matches the pattern, and counts those for which it returns true. The other
/// nodes of a match stay, in case something else reads them.
int64_t rewrite(Graph& graph, const Pattern& pattern, const std::function<bool(Node&, const Bindings&)>& replace);

void turn_into(Node& node, const std::string& name, Function function, std::vector<Operand> inputs);
/// A node for an operator of ATen, such as "gelu.default", with the defaults for the arguments that are left out.
Node aten_node(const std::string& name, std::vector<Operand> inputs, size_t output);

std::optional<double> number_in(const Operand& operand);
/// Null unless it is a floating-point tensor with a dimension.
const TensorInfo* float_tensor(const Graph& graph, const Operand& operand);
/// Whether `axis`, or a list of it alone, is the last one of that tensor.
bool is_last_axis(const Operand& axis, const TensorInfo& tensor);

}  // namespace lockstep::exported
