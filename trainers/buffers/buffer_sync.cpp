#include <ATen/ceil_div.h>
#include <ATen/ops/_foreach_copy.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/buffers/buffer_sync.h>

namespace lockstep::detail {

namespace {

// A GPU copies all tensors of one type in a launch.
void copy_all(const std::vector<at::Tensor>& targets, const std::vector<at::Tensor>& sources) {
  std::map<at::ScalarType, std::array<std::vector<at::Tensor>, 2>> by_type;
  for (size_t i = 0; i < targets.size(); ++i) {
    by_type[sources[i].scalar_type()][0].push_back(targets[i].variable_data());
    by_type[sources[i].scalar_type()][1].push_back(sources[i].variable_data());
  }
  for (const auto& [type, lists] : by_type) at::_foreach_copy_(lists[0], lists[1]);
}

at::Tensor as_bytes(const at::Tensor& tensor) { return tensor.detach().contiguous().view(-1).view(at::kByte); }

}  // namespace

BufferSync::BufferSync(World& world, Communicator& communicator, const NamedTensors& buffers)
    : world_(world), communicator_(communicator), statistics_(world, buffers) {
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

void BufferSync::remember() { copy_all(places_, buffers_); }

void BufferSync::restore() {
  copy_all(buffers_, places_);
  statistics_.forget();
}

void BufferSync::start_afresh() {
  statistics_.forget();
  remember();
}

void BufferSync::broadcast() {
  if (buffers_.empty()) return;
  statistics_.merge(communicator_);
  if (communicator_.rank() == 0) remember();
  if (communicator_.size() > 1) communicator_.broadcast(packed_);
  if (communicator_.rank() != 0) restore();
}

void BufferSync::broadcast_without_loss() {
  const std::string changed = communicator_.rank() == 0 ? "" : first_changed();
  const auto index = static_cast<size_t>(std::ranges::find(names_, changed) - names_.begin());
  const at::Tensor own =
      changed.empty() ? at::Tensor()
                      : buffers_[index].detach().to(at::kCPU, buffers_[index].scalar_type(), false, /*copy=*/true);
  broadcast();
  if (changed.empty() ||
      at::allclose(own.to(at::kDouble), places_[index].cpu().to(at::kDouble), 1e-4, 1e-6, /*equal_nan=*/true))
    return;
  throw InputError("forward changes the buffer ", quote(changed), " differently on each rank, so all but rank 0's ",
                   "samples would be lost to it. Make the update with descend() or a Trainer, give ",
                   option("batch-size"), ", and ",
                   "leave batch norm unsynced; or sum the change over the ranks in forward.");
}

void BufferSync::run_in_turn(const Update& update, const std::function<Loss(const MicroBatch&)>& forward,
                             const std::function<void(const Loss&, const MicroBatch&)>& backward) {
  const auto passes = std::llround(reduce(world_, static_cast<double>(update.micro_batches().size())));
  // Through the host, so that a rank knows when its turn has come.
  Communicator& host = host_communicator(world_);
  auto next = update.begin();
  for (int64_t first = 0; first < passes; first += world_.size()) {
    const MicroBatch* micro = nullptr;
    Loss loss;
    for (int rank = 0; rank < std::min<int64_t>(world_.size(), passes - first); ++rank) {
      if (rank == world_.rank()) {
        restore();
        micro = &*next;
        ++next;
        loss = forward(*micro);
        remember();
      }
      const at::Tensor travelling = packed_.cpu();
      host.broadcast(travelling, rank);
      if (!packed_.is_cpu()) packed_.copy_(travelling);
    }
    if (micro != nullptr) backward(loss, *micro);
  }
  restore();
}

std::string BufferSync::first_changed() const {
  std::vector<size_t> unmerged;
  std::vector<at::Tensor> now;
  std::vector<at::Tensor> before;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (statistics_.covers(buffers_[i])) continue;
    unmerged.push_back(i);
    now.push_back(as_bytes(buffers_[i]));
    before.push_back(as_bytes(places_[i]));
  }
  // A GPU is waited for once, and not for each buffer.
  if (now.empty() || (!packed_.is_cpu() && at::cat(now).equal(at::cat(before)))) return "";
  for (size_t i = 0; i < now.size(); ++i) {
    if (!now[i].equal(before[i])) return names_[unmerged[i]];
  }
  return "";
}

bool BufferSync::has_statistics_to_merge() const {
  return std::ranges::any_of(buffers_, [&](const at::Tensor& buffer) { return statistics_.covers(buffer); });
}

void BufferSync::undo_damage() {
  statistics_.merge(communicator_);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor buffer = buffers_[i].detach();
    if (buffer.is_floating_point()) buffer.copy_(buffer.where(buffer.isfinite().all(), places_[i]));
  }
}

}  // namespace lockstep::detail
