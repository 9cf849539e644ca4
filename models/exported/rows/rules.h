#pragma once

#include <lockstep/models/exported/rows/attention.h>
#include <lockstep/models/exported/rows/row_plan.h>

// How each operator treats rows. A rule adds a step to the plan and returns the placeholders of the node's results, or
// returns none if it does not apply to these arguments.
namespace lockstep::exported {

/// Operators that work on each row alone. Linear layers and norms also start a plan, on any value of three axes.
Tensors defer_row_wise(RowPlan& plan, const Node& node, const Values& arguments);
/// Views, and operators along named axes.
Tensors defer_axis_wise(RowPlan& plan, const Node& node, const Values& arguments);
Tensors defer_dropout(RowPlan& plan, const Node& node, const Values& arguments, const SampleKeys& keys);

}  // namespace lockstep::exported
