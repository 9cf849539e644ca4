#include <algorithm>

#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>

#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/rows/losses.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {
namespace {

struct Labelled {
  RowSet rows;
  at::Tensor labels;  // On the CPU.
  bool is_empty = false;
};

// With no label at all it takes one row that has none, so that the loss and the gradients are PyTorch's for that case.
Labelled labelled_rows(const at::Tensor& labels, int64_t ignore_index) {
  const at::Tensor on_host = labels.cpu().contiguous().view(-1);
  std::vector<int64_t> rows;
  for (int64_t row = 0;
       const int64_t label : std::span(on_host.const_data_ptr<int64_t>(), static_cast<size_t>(on_host.numel()))) {
    if (label != ignore_index) rows.push_back(row);
    ++row;
  }
  const bool is_empty = rows.empty();
  if (is_empty && on_host.numel() > 0) rows = {0};
  at::Tensor chosen = on_host.index_select(0, indices_on(at::kCPU, rows));
  return {.rows = make_rows(std::move(rows)), .labels = std::move(chosen), .is_empty = is_empty};
}

// Whether its rows, in their order, are all its axes but the last.
bool is_rows_by_width(const RowLayout& layout) {
  return layout.batch_axis == 0 && layout.length_axis <= 1 && layout.rank() == layout.length_axis + 2;
}

}  // namespace

bool takes_labelled_rows(const RowPlan& plan, const Node& node, const Values& arguments) {
  if (node.target != "aten.cross_entropy_loss.default" || node.pinned) return false;
  const at::Tensor& scores = arguments[0].toTensor();
  const at::Tensor& labels = arguments[1].toTensor();
  const bool has_plain_weights = !arguments[2].isTensor() || !is_placeholder(arguments[2].toTensor());
  return is_placeholder(scores) && scores.dim() == 2 && is_rows_by_width(plan.layout_of(scores)) &&
         !is_placeholder(labels) && labels.scalar_type() == at::kLong && labels.dim() == 1 &&
         labels.size(0) == scores.size(0) && has_plain_weights && arguments[3].toInt() != at::Reduction::None;
}

at::Tensor cross_entropy_of_labelled_rows(RowPlan& plan, const Node& node, Values arguments, Values& live) {
  const Labelled labelled = labelled_rows(arguments[1].toTensor(), arguments[4].toInt());
  arguments[0] = plan.carry_out(live, RowPlan::Demand{arguments[0].toTensor(), labelled.rows});
  arguments[1] = detail::upload(labelled.labels, arguments[0].toTensor().device());
  node.call(arguments);
  return arguments.front().toTensor();
}

at::Tensor run_chunked_loss(RowPlan& plan, const Values& arguments, Values& live, const ScoreSink& sink) {
  const int64_t ignore_index = arguments[chunked_loss::ignore_index].toInt();
  const int64_t reduction = arguments[chunked_loss::reduction].toInt();
  Values given = arguments;
  const auto tensor = [&](size_t index) { return given[index].isNone() ? at::Tensor() : given[index].toTensor(); };
  const bool packs =
      is_placeholder(tensor(chunked_loss::hidden)) && is_rows_by_width(plan.layout_of(tensor(chunked_loss::hidden))) &&
      std::ranges::none_of(std::array{1U, 2U, 3U}, [&](size_t index) { return is_placeholder(tensor(index)); });
  if (!packs &&
      std::ranges::any_of(std::array{0U, 1U, 2U, 3U}, [&](size_t index) { return is_placeholder(tensor(index)); })) {
    live.insert(live.end(), given.begin(), given.end());
    plan.carry_out(live);
    std::ranges::move(live.end() - std::ssize(given), live.end(), given.begin());
    live.resize(live.size() - given.size());
  }
  at::Tensor hidden = tensor(chunked_loss::hidden);
  const at::Tensor weight = detail::in_compute_type(tensor(chunked_loss::weight));
  const int64_t rows = hidden.numel() / hidden.size(-1);
  if (tensor(chunked_loss::labels).numel() != rows) {
    throw Error("the model's loss got ", counted(tensor(chunked_loss::labels).numel(), "label"), " for ",
                counted(rows, "row"), " of scores");
  }

  const Labelled labelled = labelled_rows(tensor(chunked_loss::labels), ignore_index);
  if (packs) {
    hidden = plan.carry_out(live, RowPlan::Demand{hidden, labelled.rows});
  } else {
    hidden = detail::solid(hidden).reshape({rows, hidden.size(-1)});
    if (std::ssize(*labelled.rows) < rows) hidden = hidden.index_select(0, indices_on(hidden.device(), *labelled.rows));
  }
  const detail::WeightUse use(std::array{weight, tensor(chunked_loss::bias)});
  if (labelled.is_empty) {
    const at::Tensor scores = at::linear(hidden, weight.to(hidden.scalar_type()), tensor(chunked_loss::bias));
    return at::cross_entropy_loss(use.again_in_backward(scores), detail::upload(labelled.labels, hidden.device()), {},
                                  reduction, ignore_index);
  }
  for (const at::Tensor& extreme : {labelled.labels.min(), labelled.labels.max()}) {
    if (const auto label = extreme.item<int64_t>(); label < 0 || label >= weight.size(0)) {
      throw Error("the label ", label, " is none of the model's ", counted(weight.size(0), "score"),
                  ", which count from 0");
    }
  }
  const at::Tensor sum =
      detail::linear_cross_entropy(hidden, weight, tensor(chunked_loss::bias), labelled.labels, sink);
  use.again_in_backward(sum);
  return reduction == at::Reduction::Mean ? sum / labelled.labels.numel() : sum;
}

}  // namespace lockstep::exported
