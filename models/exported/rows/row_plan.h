#pragma once

#include <functional>
#include <unordered_map>

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/models/exported/rows/row_layout.h>

// Computing only the rows that a result needs.
//
// While a graph runs, operators that treat each row on its own are not called but noted, as steps of a plan. Their
// results are placeholders: tensors on the meta device, which have sizes and no values. When values are at last needed,
// the plan walks back from those and works out which rows each step must give. It then runs the steps on packed rows.
//
// A cross-entropy needs the rows with a label, and attention the keys that its mask shows. Any operator with no rule
// needs all rows, so an unknown one costs time and never changes the result.
namespace lockstep::exported {

using Tensors = std::vector<at::Tensor>;

inline bool is_placeholder(const at::Tensor& tensor) { return tensor.defined() && tensor.is_meta(); }

struct Step {
  /// Placeholders.
  Tensors sources;
  /// The other tensors that it reads.
  Tensors tensors;
  /// The rows of each source, for the given rows of the results. Without it, they are the same rows.
  std::function<std::vector<RowSet>(const RowSet&)> needs;
  /// Makes those rows of its results, from the packed sources.
  std::function<Tensors(const RowSet&, const Tensors& sources, const Tensors& tensors)> compute;
};

class RowPlan {
 public:
  /// With `checkpoints`, the steps of each numbered module are run again during backward. Their nodes must outlive
  /// `owner`, which is kept until then.
  RowPlan(bool checkpoints, std::shared_ptr<const void> owner) : checkpoints_(checkpoints), owner_(std::move(owner)) {}

  /// Returns the placeholders of its results, which all have the same rows.
  Tensors add(const Node& node, Step step, const std::vector<RowLayout>& results);
  /// A placeholder for a tensor that has its values.
  at::Tensor lift(const Node& node, const at::Tensor& whole, int64_t length_axis);
  RowLayout layout_of(const at::Tensor& placeholder) const { return values_[id_of(placeholder)].layout; }

  struct Demand {
    at::Tensor placeholder;
    RowSet rows;
  };
  /// Replaces all placeholders among `live` with whole tensors, returns the packed rows of the `demand` if there is
  /// one, and forgets the plan.
  at::Tensor carry_out(Values& live, const std::optional<Demand>& demand = {});

 private:
  struct Value {
    at::Tensor placeholder;
    RowLayout layout;
    size_t step = 0;
    at::Tensor packed;
    size_t readers = 0;
  };
  struct Planned {
    const Node* node = nullptr;
    Step step;
    std::vector<size_t> sources;
    std::vector<size_t> results;
    RowSet rows;  // Null if nothing needs it.
    std::vector<RowSet> needed;
    std::vector<RowSet> held;

    Tensors run(Tensors packed, const Tensors& tensors) const;
  };

  size_t id_of(const at::Tensor& placeholder) const { return ids_.at(placeholder.unsafeGetTensorImpl()); }
  void demand(size_t value, const RowSet& rows);
  void plan_rows();
  at::Tensor read(size_t value);
  void run(Planned& planned);
  void run_checkpointed(std::span<Planned> block);

  bool checkpoints_;
  std::shared_ptr<const void> owner_;
  std::vector<Planned> steps_;
  std::vector<Value> values_;
  std::unordered_map<const void*, size_t> ids_;
};

}  // namespace lockstep::exported
