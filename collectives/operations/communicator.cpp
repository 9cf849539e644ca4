#include <numeric>

#include <lockstep/collectives/common/backend.h>
#include <lockstep/collectives/common/reduce_kernel.h>
#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/shm/shared_segment.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {

using detail::Collective;
using detail::Operation;

Communicator::Communicator(World& world, Group group)
    : world_(world), device_(world.device()), transport_(world.options().transport), group_(group) {
  if (!world.has_gpu()) {
    use_cpu_backend();
    return;
  }
  detail::MpiComm ranks = join_group();
  backend_ =
      size() == 1 ? detail::make_single_gpu_backend(device_) : detail::make_nccl_backend(std::move(ranks), device_);
}

Communicator::Communicator(World& world, Transport transport, Group group)
    : world_(world), device_(at::kCPU), transport_(transport), group_(group) {
  use_cpu_backend();
}

Communicator::~Communicator() = default;

detail::MpiComm Communicator::join_group() {
  detail::MpiComm ranks = group_ == Group::across_nodes
                              ? world_.all_ranks().split(world_.local_rank())
                              : (group_ == Group::node ? world_.node_ranks() : world_.all_ranks()).duplicate();
  rank_ = ranks.rank();
  size_ = ranks.size();
  return ranks;
}

void Communicator::use_messages(bool pools_nodes) {
  detail::MpiComm ranks = join_group();
  std::vector<int> node_of_rank =
      group_ == Group::all ? world_.node_of_rank() : std::vector(static_cast<size_t>(size()), 0);
  if (group_ == Group::across_nodes) std::iota(node_of_rank.begin(), node_of_rank.end(), 0);
  backend_ =
      detail::make_mpi_backend({.all = std::move(ranks),
                                .node = pools_nodes ? std::optional(world_.node_ranks().duplicate()) : std::nullopt,
                                .node_of_rank = std::move(node_of_rank)});
}

void Communicator::use_cpu_backend() {
  world_.require_possible(transport_);
  const bool one_rank_a_node = group_ == Group::across_nodes || world_.nodes() == world_.size();
  if (transport_ == Transport::mpi || (transport_ == Transport::automatic && one_rank_a_node)) {
    use_messages(/*pools_nodes=*/false);
    return;
  }
  if (group_ == Group::all && world_.nodes() > 1) {
    use_messages(/*pools_nodes=*/true);
    return;
  }
  try {
    backend_ = detail::make_shared_memory_backend(join_group());
  } catch (const detail::NoSharedMemory& shortage) {
    fall_back_to_messages(shortage.what());
  }
}

void Communicator::fall_back_to_messages(const std::string& reason) {
  constexpr std::string_view remedy = "Give them one /dev/shm that is large enough (docker run --shm-size)";
  if (transport_ == Transport::shared_memory)
    throw InputError(reason, ". ", remedy, ", or use ", option("backend", "mpi"), ".");
  static std::atomic_flag told;
  if (world_.is_main() && !told.test_and_set()) {
    log(Level::warning, concat(reason, ", so ranks will exchange MPI messages, which is slower. ", remedy, "."));
  }
  use_messages(/*pools_nodes=*/false);
}

std::string_view Communicator::backend() const { return backend_->name(); }

void Communicator::check(const Operation& operation) const {
  const char* name = detail::name_of(operation.collective);
  const at::Tensor& input = operation.input;
  const at::Tensor& output = operation.output;
  if (operation.collective == Collective::barrier) return;
  if (operation.root < 0 || operation.root >= size()) {
    throw Error(name, ": root ", operation.root, " is not one of the ", size(), " ranks");
  }
  const bool has_output = operation.collective != Collective::gather || rank() == operation.root;
  for (const at::Tensor* tensor : {&input, has_output ? &output : &input}) {
    if (!tensor->defined()) throw Error(name, ": a tensor is undefined");
    if (tensor->device() != device_) {
      throw Error(name, ": the tensor is on ", tensor->device(), ", but the communicator serves ", device_);
    }
    if (!tensor->is_contiguous()) throw Error(name, ": the tensor is not contiguous; pass tensor.contiguous()");
    if (tensor->scalar_type() != input.scalar_type()) {
      throw Error(name, ": the input is ", input.scalar_type(), ", but the output is ", tensor->scalar_type());
    }
  }
  const bool scatters = operation.collective == Collective::reduce_scatter;
  const bool gathers = operation.collective == Collective::all_gather || operation.collective == Collective::gather;
  if (has_output && input.numel() * (gathers ? size() : 1) != output.numel() * (scatters ? size() : 1)) {
    throw Error(name, ": an input of ", input.numel(), " elements does not fit an output of ", output.numel(), " on ",
                counted(size(), "rank"));
  }
  if (scatters || operation.collective == Collective::allreduce) {
    if (!detail::can_reduce(input.scalar_type())) throw Error(name, ": cannot reduce ", input.scalar_type());
    if (operation.reduce == Reduce::mean && !input.is_floating_point()) {
      throw Error(name, ": a mean needs floating-point values, not ", input.scalar_type(), "; sum, then divide");
    }
  }
}

void Communicator::run(const Operation& operation) {
  check(operation);
  finish_started();
  const detail::InCollective activity(detail::name_of(operation.collective));
  const c10::AutoGradMode no_grad(false);
  backend_->run(operation);
}

void Communicator::allreduce(const at::Tensor& tensor, Reduce reduce) {
  run({.collective = Collective::allreduce, .input = tensor, .output = tensor, .reduce = reduce});
}

void Communicator::reduce_scatter(const at::Tensor& input, const at::Tensor& output, Reduce reduce) {
  run({.collective = Collective::reduce_scatter, .input = input, .output = output, .reduce = reduce});
}

void Communicator::all_gather(const at::Tensor& input, const at::Tensor& output) {
  run({.collective = Collective::all_gather, .input = input, .output = output});
}

void Communicator::gather(const at::Tensor& input, const at::Tensor& output, int root) {
  run({.collective = Collective::gather, .input = input, .output = output, .root = root});
}

void Communicator::broadcast(const at::Tensor& tensor, int root) {
  run({.collective = Collective::broadcast, .input = tensor, .output = tensor, .root = root});
}

void Communicator::barrier() { run({.collective = Collective::barrier}); }

at::Tensor Communicator::allocate(int64_t elements, at::ScalarType type, Copies copies) {
  finish_started();
  const detail::InCollective activity("allocating a buffer");
  const auto options = at::TensorOptions(type).device(device_);
  try {
    return backend_->allocate(elements, options, copies);
  } catch (const detail::NoSharedMemory& shortage) {
    // Buffers from before stay usable: to the MPI back end they are ordinary memory.
    fall_back_to_messages(shortage.what());
    return backend_->allocate(elements, options, copies);
  }
}

at::Tensor Communicator::own_part(const at::Tensor& range) const {
  const int64_t part = range.numel() / size();
  return range.narrow(0, rank() * part, part);
}

void Communicator::start(const Operation& operation) {
  check(operation);
  backend_->start(operation);
  started_ = true;
}

void Communicator::start_reduce_scatter(const at::Tensor& range, Wire wire) {
  if (wire == Wire::bf16 && range.scalar_type() != at::kFloat) throw Error("only fp32 values can travel as bf16");
  start({.collective = Collective::reduce_scatter, .input = range, .output = own_part(range), .wire = wire});
}

void Communicator::start_all_gather(const at::Tensor& range) {
  start({.collective = Collective::all_gather, .input = own_part(range), .output = range});
}

void Communicator::flush_started() { backend_->flush_started(); }

void Communicator::finish_started() {
  if (!std::exchange(started_, false)) return;
  const detail::InCollective activity("the exchange of buckets");
  backend_->finish_started();
}

void Communicator::synchronize() {
  const detail::InCollective activity("waiting for the device");
  backend_->synchronize();
}

Communicator& host_communicator(World& world) {
  std::shared_ptr<void>& communicator = world.host_communicator_slot();
  if (!communicator) communicator = std::make_shared<Communicator>(world, world.options().transport);
  return *static_cast<Communicator*>(communicator.get());
}

}  // namespace lockstep
