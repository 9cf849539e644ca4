#pragma once

#include <lockstep/trainers/dispatch/operator_override.h>

namespace lockstep::detail {

/// While the result lives, scaled_dot_product_attention on CPUs uses kernels/attention.h where that is faster.
[[nodiscard]] OperatorOverride override_attention();

}  // namespace lockstep::detail
