#pragma once

#include <lockstep/trainers/dispatch/operator_override.h>

namespace lockstep::detail {

/// While the result lives, an embedding with `max_norm` throws. It rewrites just the rows that its batch looks up, so
/// each rank would rewrite others, and the result would depend on the rank count.
[[nodiscard]] OperatorOverride refuse_batch_dependent_writes();

}  // namespace lockstep::detail
