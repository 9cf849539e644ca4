#pragma once

#include <lockstep/trainers/dispatch/operator_override.h>

namespace lockstep::detail {

/// While the result lives, matrix products on CPUs put gradients where a GradientPlacement wants them, and use the
/// kernels of small_gemm.h where those suit.
[[nodiscard]] OperatorOverride override_gemm();

}  // namespace lockstep::detail
