#pragma once

namespace lockstep::detail {

/// From now on, this process's matrix products on CPUs put gradients where a GradientPlacement wants them, and use the
/// kernels of thin_products.h where those suit.
void intercept_products();

}  // namespace lockstep::detail
