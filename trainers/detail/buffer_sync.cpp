#include <ATen/ceil_div.h>

#include <lockstep/trainers/detail/buffer_sync.h>

namespace lockstep::detail {

BufferSync::BufferSync(Communicator& communicator, const NamedTensors& buffers) : communicator_(communicator) {
  constexpr int64_t alignment = 16;
  std::vector<int64_t> offsets{0};
  for (const auto& [name, buffer] : buffers) {
    names_.push_back(name);
    buffers_.push_back(buffer);
    offsets.push_back(offsets.back() + at::round_up(static_cast<int64_t>(buffer.nbytes()), alignment));
  }
  packed_ = at::zeros({offsets.back()}, at::TensorOptions(at::kByte).device(communicator.device()));
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor bytes = packed_.narrow(0, offsets[i], static_cast<int64_t>(buffers_[i].nbytes()));
    places_.push_back(bytes.view(buffers_[i].scalar_type()).view(buffers_[i].sizes()));
  }
  remember();
}

void BufferSync::remember() {
  for (size_t i = 0; i < buffers_.size(); ++i) places_[i].copy_(buffers_[i].detach());
}

void BufferSync::broadcast() {
  if (buffers_.empty()) return;
  if (communicator_.rank() == 0) remember();
  communicator_.broadcast(packed_);
  for (size_t i = 0; communicator_.rank() != 0 && i < buffers_.size(); ++i) buffers_[i].detach().copy_(places_[i]);
}

std::string BufferSync::first_changed() const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!buffers_[i].equal(places_[i])) return names_[i];
  }
  return "";
}

void BufferSync::undo_damage() {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor buffer = buffers_[i].detach();
    if (buffer.is_floating_point()) buffer.copy_(buffer.where(buffer.isfinite().all(), places_[i]));
  }
}

}  // namespace lockstep::detail
