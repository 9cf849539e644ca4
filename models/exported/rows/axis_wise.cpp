#include <algorithm>
#include <numeric>
#include <set>

#include <ATen/WrapDimUtils.h>
#include <ATen/ops/cat.h>

#include <lockstep/models/exported/rows/rules.h>

namespace lockstep::exported {
namespace {

Tensors tensors_in(const c10::IValue& value) {
  return value.isTensor() ? Tensors{value.toTensor()} : value.toTensorVector();
}

// A call whose first argument is a placeholder.
class AxisCall {
 public:
  AxisCall(RowPlan& plan, const Node& node, const Values& arguments)
      : plan_(plan),
        node_(node),
        arguments_(arguments),
        x_(arguments.front().toTensor()),
        layout_(plan.layout_of(x_)) {}

  Tensors reshape() {
    const std::optional<RowLayout> result = layout_.reshaped(on_placeholder().front().sizes());
    if (!result) return {};
    return add(*result, [result = *result](const at::Tensor& x) { return x.reshape(result.packed_sizes(x.size(0))); });
  }

  Tensors expand() {
    const RowLayout result = layout_.with_sizes(on_placeholder().front().sizes());
    if (result.rank() != layout_.rank() || !layout_.admits(result.sizes)) return {};
    return add(result, [result](const at::Tensor& x) { return x.expand(result.packed_sizes(x.size(0))); });
  }

  Tensors transpose() {
    std::vector<int64_t> order(layout_.sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[wrapped(arguments_[1].toInt())], order[wrapped(arguments_[2].toInt())]);
    return permute(order);
  }

  Tensors permute(const std::vector<int64_t>& order) {
    RowLayout result = layout_.with_sizes(on_placeholder().front().sizes());
    std::vector<int64_t> packed_order{0};
    for (int64_t axis = 0; axis < result.rank(); ++axis) {
      const int64_t from = wrapped(order[axis]);
      if (from == layout_.batch_axis) result.batch_axis = axis;
      if (from == layout_.length_axis) result.length_axis = axis;
      if (!layout_.is_row_axis(from)) packed_order.push_back(layout_.packed_axis(from));
    }
    return add(result, [packed_order](const at::Tensor& x) { return x.permute(packed_order); });
  }

  Tensors slice() {
    const int64_t axis = wrapped(arguments_[1].toInt());
    const at::Tensor result = on_placeholder().front();
    if (result.sizes() == x_.sizes()) return {x_};
    if (!layout_.is_row_axis(axis)) return along_features();
    if (axis == layout_.batch_axis || result.numel() == 0) return {};
    RowLayout shorter = layout_.with_sizes(result.sizes());
    shorter.length = result.size(axis);
    return pick(shorter, result.storage_offset() / x_.stride(axis), arguments_[4].toInt());
  }

  Tensors select() {
    const int64_t axis = wrapped(arguments_[1].toInt());
    if (!layout_.is_row_axis(axis)) return along_features();
    if (axis == layout_.batch_axis) return {};
    RowLayout result = layout_.without_axis(axis);
    result.length = 1;
    result.length_axis = result.batch_axis;
    return pick(result, on_placeholder().front().storage_offset() / x_.stride(axis), 1);
  }

  // The same operator on the packed value, with its `dim` counted there.
  Tensors along_features() {
    const auto dim = static_cast<size_t>(node_.op->schema().argumentIndexWithName("dim").value());
    Values packed = arguments_;
    std::vector<int64_t> axes = packed[dim].isInt()
                                    ? std::vector{packed[dim].toInt()}
                                    : (packed[dim].isNone() ? std::vector<int64_t>() : packed[dim].toIntVector());
    for (int64_t& axis : axes) axis = wrapped(axis);
    if (axes.empty() || std::ranges::any_of(axes, [&](int64_t axis) { return layout_.is_row_axis(axis); })) return {};
    std::ranges::sort(axes, std::greater());

    std::vector<RowLayout> results;
    for (const at::Tensor& result : on_placeholder()) {
      RowLayout layout = layout_;
      for (size_t i = 0; i < axes.size() && result.dim() < layout_.rank(); ++i) layout = layout.without_axis(axes[i]);
      if (result.numel() == 0) return {};
      results.push_back(layout.with_sizes(result.sizes()));
    }
    for (int64_t& axis : axes) axis = layout_.packed_axis(axis);
    packed[dim] = packed[dim].isInt() ? c10::IValue(axes.front()) : c10::IValue(axes);
    const auto compute = [packed, node = &node_](const RowSet& /*rows*/, const Tensors& sources,
                                                 const Tensors& /*tensors*/) {
      Values stack = packed;
      stack.front() = sources.front();
      node->call(stack);
      return tensors_in(stack.front());
    };
    return plan_.add(node_, {.sources = {x_}, .compute = compute}, results);
  }

 private:
  int64_t wrapped(int64_t axis) const { return at::maybe_wrap_dim(axis, layout_.rank()); }

  // That gives the results' sizes, and checks the arguments.
  Tensors on_placeholder() const {
    Values stack = arguments_;
    node_.call(stack);
    return tensors_in(stack.front());
  }

  Tensors add(const RowLayout& result, const std::function<at::Tensor(const at::Tensor&)>& change) {
    const auto compute = [change](const RowSet& /*rows*/, const Tensors& sources, const Tensors& /*tensors*/) {
      return Tensors{change(sources.front())};
    };
    return plan_.add(node_, {.sources = {x_}, .compute = compute}, {result});
  }

  // Position i of the result is position `start + i step` of the argument.
  Tensors pick(const RowLayout& result, int64_t start, int64_t step) {
    const auto needs = [=, length = result.length, longer = layout_.length](const RowSet& rows) {
      std::vector<int64_t> needed;
      for (const int64_t row : *rows) needed.push_back((row / length * longer) + start + (row % length * step));
      return std::vector{make_rows(std::move(needed))};
    };
    const auto compute = [](const RowSet& /*rows*/, const Tensors& sources, const Tensors& /*tensors*/) {
      return sources;
    };
    return plan_.add(node_, {.sources = {x_}, .needs = needs, .compute = compute}, {result});
  }

  RowPlan& plan_;
  const Node& node_;
  const Values& arguments_;
  at::Tensor x_;
  RowLayout layout_;
};

Tensors defer_cat(RowPlan& plan, const Node& node, const Tensors& parts, int64_t dim) {
  if (parts.empty() || !std::ranges::all_of(parts, is_placeholder)) return {};
  RowLayout result = plan.layout_of(parts.front());
  const int64_t axis = at::maybe_wrap_dim(dim, result.rank());
  if (result.is_row_axis(axis)) return {};
  for (const at::Tensor& part : std::span(parts).subspan(1)) {
    if (!result.has_rows_of(plan.layout_of(part))) return {};
    result.sizes[axis] += part.size(axis);
  }
  const auto compute = [along = result.packed_axis(axis)](const RowSet& /*rows*/, const Tensors& sources,
                                                          const Tensors& /*tensors*/) {
    return Tensors{at::cat(sources, along)};
  };
  return plan.add(node, {.sources = parts, .compute = compute}, {result});
}

}  // namespace

Tensors defer_axis_wise(RowPlan& plan, const Node& node, const Values& arguments) {
  static const std::set<std::string> reshapes{"aten::reshape", "aten::flatten", "aten::unflatten", "aten::unsqueeze",
                                              "aten::squeeze"};
  static const std::set<std::string> along_an_axis{
      "aten.split.Tensor", "aten.split_with_sizes.default", "aten.chunk.default", "aten.unbind.int",
      "aten.softmax.int",  "aten.log_softmax.int",          "aten.mean.dim",      "aten.sum.dim_IntList"};
  if (node.target == "aten.cat.default")
    return defer_cat(plan, node, arguments[0].toTensorVector(), arguments[1].toInt());
  if (!node.op || arguments.empty() || !arguments.front().isTensor() || !is_placeholder(arguments.front().toTensor()))
    return {};
  AxisCall call(plan, node, arguments);
  if (reshapes.contains(node.op->schema().name())) return call.reshape();
  if (along_an_axis.contains(node.target)) return call.along_features();
  if (node.target == "aten.expand.default") return call.expand();
  if (node.target == "aten.transpose.int") return call.transpose();
  if (node.target == "aten.permute.default") return call.permute(arguments[1].toIntVector());
  if (node.target == "aten.slice.Tensor") return call.slice();
  if (node.target == "aten.select.int") return call.select();
  return {};
}

}  // namespace lockstep::exported
