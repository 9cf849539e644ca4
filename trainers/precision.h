#pragma once

#include <cstdint>

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

namespace lockstep {

/// With bf16 and fp16 the weights stay in fp32, and the forward pass runs under autocast.
enum class Precision : uint8_t { fp32, bf16, fp16, fp64 };

/// The type of the weights and inputs.
c10::ScalarType storage_type(Precision precision);

/// Whether a GPU's fp32 matrix products and convolutions may round their factors to 10 bits, for speed. For the
/// process.
void allow_tf32(bool allowed);

/// Runs operators in that precision on this thread while it lives. With fp32 or fp64 it turns autocast off.
/// Keep it to one update: it caches the weights that it has cast.
class Autocast {
 public:
  Autocast(c10::Device device, Precision precision);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  c10::ScalarType earlier_type_;
};

}  // namespace lockstep
