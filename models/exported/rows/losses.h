#pragma once

#include <lockstep/models/exported/rows/row_plan.h>
#include <lockstep/trainers/loss.h>

// Cross-entropies, which need only the rows that have a label. Each carries out the plan if it reads a placeholder, and
// `live` are the values that later nodes read.
namespace lockstep::exported {

/// Whether aten::cross_entropy_loss can take these arguments' labelled rows alone.
bool takes_labelled_rows(const RowPlan& plan, const Node& node, const Values& arguments);
at::Tensor cross_entropy_of_labelled_rows(RowPlan& plan, const Node& node, Values arguments, Values& live);

/// Runs a node of the pass chunk_losses.
at::Tensor run_chunked_loss(RowPlan& plan, const Values& arguments, Values& live, const ScoreSink& sink);

}  // namespace lockstep::exported
