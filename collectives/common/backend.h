#pragma once

#include <memory>
#include <string_view>

#include <lockstep/collectives/common/agreement.h>
#include <lockstep/collectives/reduce.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/huge_pages.h>
#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/tensor.h>

namespace lockstep::detail {

/// One collective call, with arguments that the Communicator has checked.
struct Operation {
  Collective collective = Collective::barrier;
  at::Tensor input;
  at::Tensor output;
  Reduce reduce = Reduce::sum;
  int root = 0;
  Wire wire = Wire::exact;

  Signature signature() const {
    return {.elements = input.defined() ? input.numel() : 0,
            .root = root,
            .collective = collective,
            .type = input.defined() ? input.scalar_type() : at::kByte,
            .reduce = reduce};
  }
  std::byte* in() const { return static_cast<std::byte*>(input.data_ptr()); }
  std::byte* out() const { return static_cast<std::byte*>(output.data_ptr()); }
};

/// A way to move tensors. The Communicator documents what each call means.
class Backend {
 public:
  Backend() = default;
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  virtual std::string_view name() const = 0;
  /// Checks that the ranks agree on the operation, and carries it out.
  virtual void run(const Operation& operation) = 0;
  virtual void start(const Operation& operation) = 0;
  virtual void flush_started() {}
  virtual void finish_started() = 0;
  virtual void synchronize() {}
  virtual at::Tensor allocate(int64_t elements, const at::TensorOptions& options, Copies /*copies*/) {
    return large_zeros(elements, options);
  }
};

struct MpiRanks {
  MpiComm all;
  /// With it, a node's ranks share their buffers and pool their buckets.
  std::optional<MpiComm> node;
  std::vector<int> node_of_rank;
};
std::shared_ptr<Backend> make_mpi_backend(MpiRanks ranks);
/// Throws NoSharedMemory on every rank if there is too little.
std::shared_ptr<Backend> make_shared_memory_backend(MpiComm comm);
/// For a job of one rank on a GPU, where nothing has to move.
std::shared_ptr<Backend> make_single_gpu_backend(c10::Device device);
std::shared_ptr<Backend> make_nccl_backend(MpiComm comm, c10::Device device);

}  // namespace lockstep::detail
