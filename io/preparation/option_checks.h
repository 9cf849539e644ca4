#pragma once

#include <lockstep/io/data.h>

// Options that contradict each other, the weights or the data.
namespace lockstep::detail {

void validate(const DataOptions& options);
/// What a trained model has learnt, if there is one. The options then fill gaps if it did.
Preprocessing inherit(DataOptions& options);
void refuse_idle_options(const DataOptions& options, const Preprocessing& learnt);

}  // namespace lockstep::detail
