// Collectives on GPUs. They run on a stream of their own, so that a bucket can travel while backward computes.
//
// The communicator does not block, and the host never sleeps on a stream: it polls, and asks NCCL for errors as it
// does. A dead peer so ends in an exception.

#include <cstdlib>
#include <tuple>

#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <lockstep/collectives/common/backend.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/streams.h>

namespace lockstep::detail {
namespace {

ncclDataType_t nccl_type(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return ncclFloat32;
    case at::kDouble:
      return ncclFloat64;
    case at::kBFloat16:
      return ncclBfloat16;
    case at::kHalf:
      return ncclFloat16;
    case at::kLong:
      return ncclInt64;
    case at::kInt:
      return ncclInt32;
    case at::kChar:
      return ncclInt8;
    case at::kByte:
      return ncclUint8;
    default:
      throw Error("NCCL cannot reduce ", type);
  }
}

ncclRedOp_t nccl_reduction(Reduce reduce) {
  constexpr std::array reductions{ncclSum, ncclAvg, ncclMin, ncclMax};
  return reductions.at(static_cast<size_t>(reduce));
}

class NcclBackend final : public Backend {
 public:
  NcclBackend(MpiComm host, c10::Device device)
      : host_(std::move(host)),
        device_(device),
        stream_(side_stream(device, /*urgent=*/true)),
        handle_(device.is_cuda() ? c10::cuda::CUDAStream(stream_).stream() : nullptr) {
    const InCollective activity("starting NCCL");
    const c10::StreamGuard guard(stream_);
    ncclUniqueId id{};
    if (host_.rank() == 0) settle(ncclGetUniqueId(&id), "ncclGetUniqueId");
    host_.broadcast(std::as_writable_bytes(std::span(&id, 1)), 0);

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t created = nullptr;
    const ncclResult_t result = ncclCommInitRankConfig(&created, host_.size(), id, host_.rank(), &config);
    comm_.reset(created);
    settle(result, "ncclCommInitRankConfig");
  }

  // An abort can wait for another communicator's stuck kernel, and the exception's message would never be printed.
  // In an orderly end, queued work is allowed to finish first.
  ~NcclBackend() override {
    if (std::uncaught_exceptions() > 0) {
      std::ignore = comm_.release();
      return;
    }
    try {
      const InCollective activity("ending NCCL");
      await(stream_);
      settle(ncclCommFinalize(comm_.get()), "ncclCommFinalize");
      ncclCommDestroy(comm_.release());
    } catch (const std::exception& error) {
      log(Level::warning, error.what());
    }
  }

  std::string_view name() const override { return "nccl"; }

  void run(const Operation& operation) override {
    require_agreement(host_, operation.signature());
    if (operation.collective == Collective::barrier) {
      synchronize();
      host_.barrier();
      return;
    }
    if (operation.input.numel() == 0) return;
    const bool reduces =
        operation.collective == Collective::allreduce || operation.collective == Collective::reduce_scatter;
    if (reduces && operation.input.scalar_type() == at::kShort) {  // NCCL has no 16-bit integers.
      Operation wide = operation;
      wide.input = operation.input.to(at::kInt);
      wide.output = operation.output.to(at::kInt);
      start(wide);
      finish_started();
      operation.output.copy_(wide.output);
      return;
    }
    start(operation);
    finish_started();
  }

  // Each call on a communicator that does not block starts a thread, so all-gathers wait to go as one group.
  void start(const Operation& operation) override {
    waiting_.push_back(operation);
    if (operation.collective != Collective::all_gather) launch();
  }

  void flush_started() override { launch(); }

  // Once the current stream waits for ours, the allocator may reuse the tensors on it without further marks.
  void finish_started() override {
    launch();
    StreamPoint(stream_).precede(current_stream(device_));
  }

  void synchronize() override { await(current_stream(device_)); }

 private:
  struct Abort {
    void operator()(ncclComm_t comm) const { ncclCommAbort(comm); }
  };

  void launch() {
    if (waiting_.empty()) return;
    const std::vector<Operation> operations = std::exchange(waiting_, {});
    const char* name = name_of(operations.back().collective);
    const InCollective activity(name);
    StreamPoint(current_stream(device_)).precede(stream_);  // The input may still be being computed.
    const c10::StreamGuard guard(stream_);

    // Only the last can be a reduce-scatter.
    const Operation& last = operations.back();
    const at::Tensor outbox =
        last.wire == Wire::bf16 ? last.input.to(at::kBFloat16).view({host_.size(), -1}) : at::Tensor();
    const at::Tensor inbox = outbox.defined() ? outbox.new_empty({host_.size() - 1, outbox.size(1)}) : at::Tensor();
    check(ncclGroupStart(), "ncclGroupStart");
    for (const Operation& operation : operations)
      operation.wire == Wire::bf16 ? enqueue_exchange(outbox, inbox) : check(enqueue(operation), name);
    settle(ncclGroupEnd(), name);
    if (inbox.defined()) last.output.add_(inbox.sum(0, /*keepdim=*/false, at::kFloat));
  }

  // NCCL's own reduce-scatter would add in bf16. So each part goes to its owner, who adds in fp32.
  void enqueue_exchange(const at::Tensor& outbox, const at::Tensor& inbox) {
    const auto count = static_cast<size_t>(outbox.size(1));
    for (int peer = 0, row = 0; peer < host_.size(); ++peer) {
      if (peer == host_.rank()) continue;
      check(ncclSend(outbox[peer].data_ptr(), count, ncclBfloat16, peer, comm_.get(), handle_), "ncclSend");
      check(ncclRecv(inbox[row++].data_ptr(), count, ncclBfloat16, peer, comm_.get(), handle_), "ncclRecv");
    }
  }

  ncclResult_t enqueue(const Operation& operation) {
    const at::Tensor& input = operation.input;
    switch (operation.collective) {
      case Collective::allreduce:
        return ncclAllReduce(operation.in(), operation.out(), static_cast<size_t>(input.numel()),
                             nccl_type(input.scalar_type()), nccl_reduction(operation.reduce), comm_.get(), handle_);
      case Collective::reduce_scatter:
        return ncclReduceScatter(operation.in(), operation.out(), static_cast<size_t>(operation.output.numel()),
                                 nccl_type(input.scalar_type()), nccl_reduction(operation.reduce), comm_.get(),
                                 handle_);
      case Collective::all_gather:
        return ncclAllGather(operation.in(), operation.out(), input.nbytes(), ncclUint8, comm_.get(), handle_);
      case Collective::broadcast:
        return ncclBroadcast(operation.in(), operation.out(), input.nbytes(), ncclUint8, operation.root, comm_.get(),
                             handle_);
      default:
        return enqueue_gather(operation);
    }
  }

  ncclResult_t enqueue_gather(const Operation& operation) {
    const size_t bytes = operation.input.nbytes();
    for (int from = 0; host_.rank() == operation.root && from < host_.size(); ++from) {
      std::byte* place = operation.out() + (bytes * static_cast<size_t>(from));
      check(ncclRecv(place, bytes, ncclUint8, from, comm_.get(), handle_), "ncclRecv");
    }
    return ncclSend(operation.in(), bytes, ncclUint8, operation.root, comm_.get(), handle_);
  }

  void check(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    throw Error("NCCL failed in ", call, ": ", ncclGetErrorString(result), ". ", ncclGetLastError(comm_.get()),
                " Set NCCL_DEBUG=INFO to see more.");
  }

  ncclResult_t state() const {
    ncclResult_t current = ncclSuccess;
    check(ncclCommGetAsyncError(comm_.get(), &current), "ncclCommGetAsyncError");
    return current;
  }

  // While a call is in progress its kernel may not be on the stream yet, so nothing may be ordered after it.
  void settle(ncclResult_t result, const char* call) const {
    for (Backoff backoff; result == ncclInProgress; backoff.pause()) result = state();
    check(result, call);
  }

  void await(c10::Stream stream) const {
    for (Backoff backoff; device_.is_cuda() && !stream.query(); backoff.pause()) check(state(), "a running collective");
  }

  MpiComm host_;
  c10::Device device_;
  c10::Stream stream_;
  cudaStream_t handle_;
  std::vector<Operation> waiting_;
  std::unique_ptr<ncclComm, Abort> comm_;
};

}  // namespace

std::shared_ptr<Backend> make_nccl_backend(MpiComm comm, c10::Device device) {
  return std::make_shared<NcclBackend>(std::move(comm), device);
}

std::string nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return concat("NCCL ", code / 10000, '.', code / 100 % 100, '.', code % 100);
}

}  // namespace lockstep::detail
