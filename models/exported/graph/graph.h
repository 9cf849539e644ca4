#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>

// A graph of operator calls, resolved once and then run many times. Its values live in numbered slots.
namespace lockstep::exported {

struct Operand {
  enum class Source : uint8_t { constant, slot, list, device };
  /// What the operator wants. A number may stand for a tensor, and a whole number for a fraction.
  enum class Wanted : uint8_t {
    as_it_is,
    tensor,
    fraction,
    integers,
    fractions,
    booleans,
    scalars,
    tensors,
    optional_tensors
  };

  Source source = Source::constant;
  Wanted wanted = Wanted::as_it_is;
  c10::IValue constant;
  size_t slot = 0;
  std::vector<Operand> items;

  c10::IValue value(const std::vector<c10::IValue>& slots, c10::Device device) const;
  /// Appends the slots that it reads.
  void list_slots(std::vector<size_t>& slots) const;
};

using Values = std::vector<c10::IValue>;

/// An operator that ATen does not have.
using Function = c10::IValue (*)(std::span<const c10::IValue>);

/// Python's arithmetic on sizes, by the name that the archive gives it; null if there is no such operator.
Function size_operator(const std::string& target, size_t operands);

struct Graph;

struct Node {
  enum class Kind : uint8_t { aten, function, set_grad, autocast, cond, checkpoint };

  Kind kind = Kind::aten;
  std::optional<c10::OperatorHandle> op;
  /// Beside an `op`, it runs in that one's place, on the same arguments.
  Function function = nullptr;
  /// For ATen, one for each argument of the schema. For a wrapper, its `settings` and then its graph's inputs.
  std::vector<Operand> inputs;
  size_t settings = 0;
  std::vector<Graph> graphs;
  /// One for each result, with lists of tensors laid out flat.
  std::vector<size_t> outputs;
  /// The slots that no later node reads.
  std::vector<size_t> spent;
  /// Its last argument fills a tensor, and was the lowest number of a wider type than autocast may bring.
  bool fills = false;
  /// A recurrent layer. cuDNN's would keep a random state of its own, and copy the weights with a warning at each pass.
  bool avoids_cudnn = false;
  /// Memory that it reads or returns is written in place, by this node or a later one. So it must run where it stands.
  bool pinned = false;

  std::string target;
  /// Where in Python it came from, and the class of the innermost module there.
  std::string source;
  std::string module_class;
  /// The outermost numbered module that it is in, such as `encoder.layers.3`; or nothing.
  std::string block;

  /// Replaces the arguments of an operator or a function with its results. It fetches weights that are hollow.
  void call(Values& stack) const;

  /// Whether its results are always views of its first argument, or that one's sizes.
  bool only_takes_view() const;

  /// Null if the operator has no such argument.
  Operand* argument(std::string_view name);
  const Operand* argument(std::string_view name) const;
  /// "aten.add.Tensor (File "model.py", line 3: x + 1)".
  std::string describe() const;
};

/// What was known of a tensor when the model was exported.
struct TensorInfo {
  c10::ScalarType type = c10::kFloat;
  /// Nothing for a size that changes with the batch.
  std::vector<std::optional<int64_t>> sizes;
};

struct Graph {
  /// For each slot. Nothing for one that holds no tensor, or that a pass has added.
  std::vector<std::optional<TensorInfo>> slots;
  std::vector<size_t> inputs;
  std::vector<Node> nodes;
  std::vector<Operand> outputs;

  /// Sets every node's `spent`. Call it after any change.
  void plan_lifetimes();
  size_t add_slot(std::optional<TensorInfo> info = {});
};

/// In nested graphs too.
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

}  // namespace lockstep::exported
