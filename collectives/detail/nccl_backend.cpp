// Collectives on GPUs. They run on a stream of their own, so that a bucket can travel while backward computes.
//
// The communicator does not block, and the host never sleeps on a stream: it polls, and asks NCCL for errors as it
// does. A dead peer so ends in an exception.

#include <cstdlib>
#include <tuple>

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <lockstep/collectives/detail/backend.h>
#include <lockstep/runtime/detail/activity.h>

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

// NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
void pose_as_separate_host(int rank) {
  setenv("NCCL_HOSTID", concat("lockstep-test-", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

void order_after(c10::cuda::CUDAStream earlier, c10::cuda::CUDAStream later) {
  at::cuda::CUDAEvent reached;
  reached.record(earlier);
  reached.block(later);
}

class NcclBackend final : public Backend {
 public:
  NcclBackend(MpiComm host, c10::Device device)
      : host_(std::move(host)),
        device_(device.index()),
        stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device_)) {
    if (std::getenv("LOCKSTEP_TEST_SHARE_GPU") != nullptr) pose_as_separate_host(host_.rank());
    const InCollective activity("starting NCCL");
    const c10::cuda::CUDAGuard guard(device_);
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

  void start(const Operation& operation) override {
    const InCollective activity(name_of(operation.collective));
    const c10::cuda::CUDAGuard guard(device_);
    order_after(c10::cuda::getCurrentCUDAStream(device_), stream_);  // The input may still be being computed.
    settle(enqueue(operation), name_of(operation.collective));
  }

  // Once the current stream waits for ours, the allocator may reuse the tensors on it without further marks.
  void finish_started() override { order_after(stream_, c10::cuda::getCurrentCUDAStream(device_)); }

  void synchronize() override { await(c10::cuda::getCurrentCUDAStream(device_)); }

 private:
  struct Abort {
    void operator()(ncclComm_t comm) const { ncclCommAbort(comm); }
  };

  ncclResult_t enqueue(const Operation& operation) {
    const at::Tensor& input = operation.input;
    switch (operation.collective) {
      case Collective::allreduce:
        return ncclAllReduce(operation.in(), operation.out(), static_cast<size_t>(input.numel()),
                             nccl_type(input.scalar_type()), nccl_reduction(operation.reduce), comm_.get(), stream_);
      case Collective::reduce_scatter:
        return ncclReduceScatter(operation.in(), operation.out(), static_cast<size_t>(operation.output.numel()),
                                 nccl_type(input.scalar_type()), nccl_reduction(operation.reduce), comm_.get(),
                                 stream_);
      case Collective::all_gather:
        return ncclAllGather(operation.in(), operation.out(), input.nbytes(), ncclUint8, comm_.get(), stream_);
      case Collective::broadcast:
        return ncclBroadcast(operation.in(), operation.out(), input.nbytes(), ncclUint8, operation.root, comm_.get(),
                             stream_);
      default:
        return enqueue_gather(operation);
    }
  }

  ncclResult_t enqueue_gather(const Operation& operation) {
    const size_t bytes = operation.input.nbytes();
    check(ncclGroupStart(), "ncclGroupStart");
    check(ncclSend(operation.in(), bytes, ncclUint8, operation.root, comm_.get(), stream_), "ncclSend");
    for (int from = 0; host_.rank() == operation.root && from < host_.size(); ++from) {
      std::byte* place = operation.out() + (bytes * static_cast<size_t>(from));
      check(ncclRecv(place, bytes, ncclUint8, from, comm_.get(), stream_), "ncclRecv");
    }
    return ncclGroupEnd();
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

  void await(c10::cuda::CUDAStream stream) const {
    for (Backoff backoff; !stream.query(); backoff.pause()) check(state(), "a running collective");
  }

  MpiComm host_;
  c10::DeviceIndex device_;
  c10::cuda::CUDAStream stream_;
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
