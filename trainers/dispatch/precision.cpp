#include <ATen/autocast_mode.h>

#include <lockstep/trainers/precision.h>

namespace lockstep {

c10::ScalarType storage_type(Precision precision) { return precision == Precision::fp64 ? at::kDouble : at::kFloat; }

void allow_tf32(bool allowed) {
  at::globalContext().setAllowTF32CuBLAS(allowed);
  at::globalContext().setAllowTF32CuDNN(allowed);
}

Autocast::Autocast(c10::Device device, Precision precision)
    : device_(device.type()),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      earlier_type_(at::autocast::get_autocast_dtype(device_)) {
  const bool mixed = precision == Precision::bf16 || precision == Precision::fp16;
  at::autocast::set_autocast_enabled(device_, mixed);
  if (mixed) at::autocast::set_autocast_dtype(device_, precision == Precision::bf16 ? at::kBFloat16 : at::kHalf);
}

Autocast::~Autocast() {
  if (was_enabled_ || at::autocast::is_autocast_enabled(device_)) at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, earlier_type_);
}

}  // namespace lockstep
