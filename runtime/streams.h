#pragma once

// A device's streams, through LibTorch's interface for any device. So these need no CUDA, and on a CPU they do nothing.

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

namespace lockstep::detail {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

/// Another than the one that computes.
inline c10::Stream side_stream(c10::Device device, bool urgent = false) {
  if (device.is_cpu()) return current_stream(device);
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, urgent);
}

/// All that has been queued on a stream so far.
class StreamPoint {
 public:
  explicit StreamPoint(c10::Stream stream) : device_(stream.device()), event_(stream.device_type()) {
    if (!device_.is_cpu()) event_.record(stream);
  }

  /// Has `stream` wait for it, and not the host.
  void precede(c10::Stream stream) const {
    if (!device_.is_cpu()) event_.block(stream);
  }

  void wait() const {
    if (device_.is_cpu()) return;
    const c10::OptionalStreamGuard on_device(current_stream(device_));  // A helper thread would start on GPU 0.
    event_.synchronize();
  }

 private:
  c10::Device device_;
  c10::Event event_;
};

}  // namespace lockstep::detail
