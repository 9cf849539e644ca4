#pragma once

#include <lockstep/io/data.h>
#include <lockstep/models/exported_facts.h>

// What Wiring does otherwise for a model of graphs. `labels` names the input that gets `y`, if one does.
namespace lockstep::exported {

ModelNeeds needs_of_graphs(const ExportedFacts& facts, const std::string& labels);

/// The batch's field that says which nodes the model's own loss counts, as `train_mask` does; or empty.
std::string mask_of_nodes(const ExportedFacts& facts);
/// Where a prediction has no targets, they are zeros.
TensorMap inputs_of_graphs(const ExportedFacts& facts, const std::string& labels, const Batch& batch);

}  // namespace lockstep::exported
