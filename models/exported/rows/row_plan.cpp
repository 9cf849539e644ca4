#include <algorithm>
#include <map>
#include <ranges>

#include <ATen/ops/empty.h>

#include <lockstep/models/exported/rows/row_plan.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/recompute.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {

Tensors RowPlan::add(const Node& node, Step step, const std::vector<RowLayout>& results) {
  Planned planned{.node = &node, .step = std::move(step)};
  for (const at::Tensor& source : planned.step.sources) planned.sources.push_back(id_of(source));
  Tensors placeholders;
  for (const RowLayout& layout : results) {
    placeholders.push_back(at::empty(layout.sizes, at::kMeta));
    planned.results.push_back(ids_[placeholders.back().unsafeGetTensorImpl()] = values_.size());
    values_.push_back({.placeholder = placeholders.back(), .layout = layout, .step = steps_.size()});
  }
  steps_.push_back(std::move(planned));
  return placeholders;
}

at::Tensor RowPlan::lift(const Node& node, const at::Tensor& whole, int64_t length_axis) {
  const RowLayout layout{.sizes = at::DimVector(whole.sizes()),
                         .batch = whole.size(0),
                         .length = whole.size(length_axis),
                         .length_axis = length_axis};
  const auto compute = [layout](const RowSet& rows, const Tensors& /*sources*/, const Tensors& tensors) {
    return Tensors{layout.pack(detail::solid(tensors.front()), rows)};
  };
  return add(node, {.tensors = {whole}, .compute = compute}, {layout}).front();
}

void RowPlan::demand(size_t value, const RowSet& rows) {
  RowSet& of_step = steps_[values_[value].step].rows;
  of_step = unite(of_step, rows);
  ++values_[value].readers;
}

void RowPlan::plan_rows() {
  for (Planned& planned : std::views::reverse(steps_)) {
    if (!planned.rows) continue;
    planned.needed =
        planned.step.needs ? planned.step.needs(planned.rows) : std::vector(planned.sources.size(), planned.rows);
    for (size_t i = 0; i < planned.sources.size(); ++i) demand(planned.sources[i], planned.needed[i]);
  }
  for (Planned& planned : steps_) {
    for (const size_t source : planned.sources) planned.held.push_back(steps_[values_[source].step].rows);
  }
}

at::Tensor RowPlan::read(size_t value) {
  return --values_[value].readers == 0 ? std::move(values_[value].packed) : values_[value].packed;
}

Tensors RowPlan::Planned::run(Tensors packed, const Tensors& tensors) const {
  try {
    for (size_t i = 0; i < packed.size(); ++i) packed[i] = take_rows(packed[i], held[i], needed[i]);
    return step.compute(rows, packed, tensors);
  } catch (const c10::Error& error) {
    throw Error("in the exported model, ", node->describe(), " failed: ", printable(error.what_without_backtrace()));
  }
}

void RowPlan::run(Planned& planned) {
  if (!planned.rows) return;
  Tensors sources;
  for (const size_t source : planned.sources) sources.push_back(read(source));
  const Tensors results = planned.run(std::move(sources), std::exchange(planned.step.tensors, {}));
  for (size_t i = 0; i < results.size(); ++i) values_[planned.results[i]].packed = results[i];
}

// The function's inputs are the values from before the block, and then each step's other tensors.
void RowPlan::run_checkpointed(std::span<Planned> block) {
  struct Block {
    std::vector<Planned> steps;
    std::vector<size_t> inputs, outputs, tensors_of_step;
  };
  const auto own = std::make_shared<Block>();
  std::ranges::copy_if(block, std::back_inserter(own->steps), [](const Planned& each) { return each.rows != nullptr; });
  const auto first = static_cast<size_t>(block.data() - steps_.data());
  Tensors inputs;
  for (const Planned& planned : own->steps) {
    for (const size_t source : planned.sources) {
      at::Tensor packed = read(source);
      if (values_[source].step >= first || std::ranges::count(own->inputs, source) > 0) continue;
      own->inputs.push_back(source);
      inputs.push_back(std::move(packed));
    }
  }
  for (Planned& planned : own->steps) {
    own->tensors_of_step.push_back(planned.step.tensors.size());
    std::ranges::move(std::exchange(planned.step.tensors, {}), std::back_inserter(inputs));
    std::ranges::copy_if(planned.results, std::back_inserter(own->outputs),
                         [&](size_t value) { return values_[value].readers > 0; });
  }
  if (own->outputs.empty()) return;

  const CheckpointedFunction function = [own, owner = owner_](const Tensors& given) {
    std::map<size_t, at::Tensor> packed;
    auto next = given.begin();
    for (const size_t value : own->inputs) packed[value] = *next++;
    const auto look_up = [&](const std::vector<size_t>& values) {
      Tensors found;
      for (const size_t value : values) found.push_back(packed.at(value));
      return found;
    };
    for (size_t index = 0; const Planned& planned : own->steps) {
      const auto begin = std::exchange(next, next + static_cast<ptrdiff_t>(own->tensors_of_step[index++]));
      const Tensors results = planned.run(look_up(planned.sources), {begin, next});
      for (size_t i = 0; i < results.size(); ++i) packed[planned.results[i]] = results[i];
    }
    return look_up(own->outputs);
  };
  const Tensors outputs = recompute(Weights(), function, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) values_[own->outputs[i]].packed = outputs[i];
}

at::Tensor RowPlan::carry_out(Values& live, const std::optional<Demand>& wanted) {
  std::vector<std::pair<c10::IValue*, size_t>> whole;
  for (c10::IValue& value : live) {
    if (value.isTensor() && is_placeholder(value.toTensor())) whole.emplace_back(&value, id_of(value.toTensor()));
  }
  for (const auto& [place, value] : whole) demand(value, values_[value].layout.all_rows());
  if (wanted) demand(id_of(wanted->placeholder), wanted->rows);
  plan_rows();

  for (auto first = steps_.begin(); first != steps_.end();) {
    const std::string& block = first->node->block;
    const auto end = std::find_if(first, steps_.end(), [&](const Planned& each) { return each.node->block != block; });
    if (checkpoints_ && !block.empty()) {
      run_checkpointed({first, end});
    } else {
      for (Planned& planned : std::span(first, end)) run(planned);
    }
    first = end;
  }

  for (const auto& [place, value] : whole) *place = values_[value].layout.unpack(values_[value].packed);
  at::Tensor result;
  if (wanted) {
    const Value& value = values_[id_of(wanted->placeholder)];
    result = take_rows(value.packed, steps_[value.step].rows, wanted->rows);
  }
  steps_.clear();
  values_.clear();
  ids_.clear();
  return result;
}

}  // namespace lockstep::exported
