#pragma once

#include <memory>
#include <string_view>

#include <lockstep/collectives/reduce.h>
#include <lockstep/runtime/tensor.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

namespace detail {
class Backend;
struct Operation;
/// "NCCL 2.28.9", or "no NCCL".
std::string nccl_version();
}  // namespace detail

/// Which ranks a communicator joins: all, those of this node, or those that have this rank's place on their nodes.
enum class Group : uint8_t { all, node, across_nodes };

/// Moves tensors between the ranks of a group. Every call, the constructor included, is collective: all ranks make it
/// in the same order with the same sizes, or get an error that says how they differ. Every rank gets the same bits.
///
/// Tensors must be contiguous and on the communicator's device. One thread at a time may use a communicator.
class Communicator {
 public:
  /// For tensors on the world's device: over NCCL on GPUs, and over the world's transport on CPUs.
  explicit Communicator(World& world, Group group = Group::all);
  /// For CPU tensors.
  Communicator(World& world, Transport transport, Group group = Group::all);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// Within the group.
  int rank() const { return rank_; }
  int size() const { return size_; }
  c10::Device device() const { return device_; }
  /// "mpi", "shared-memory", both as "shared-memory+mpi", "nccl", or for one GPU "none".
  std::string_view backend() const;

  /// On CPUs bf16 and fp16 are added in fp32 and rounded once. A mean needs floating-point values.
  void allreduce(const at::Tensor& tensor, Reduce reduce = Reduce::sum);
  /// Rank r's `output` becomes the reduction of everyone's r-th part of `input`. It may be that part itself.
  void reduce_scatter(const at::Tensor& input, const at::Tensor& output, Reduce reduce = Reduce::sum);
  /// `output` becomes every rank's `input`, in rank order. `input` may be this rank's part of `output`.
  void all_gather(const at::Tensor& input, const at::Tensor& output);
  /// The same, but only `root` has an output.
  void gather(const at::Tensor& input, const at::Tensor& output, int root = 0);
  void broadcast(const at::Tensor& tensor, int root = 0);
  void barrier();

  /// A flat buffer of zeros for the `start_` calls. In shared memory, peers read it where it lies.
  at::Tensor allocate(int64_t elements, at::ScalarType type, Copies copies = Copies::per_rank);
  /// Begin a sum, or an all-gather, in place on a range of an allocated buffer, while the caller computes on.
  /// To save a round trip, these two trust the ranks to pass the same range.
  void start_reduce_scatter(const at::Tensor& range, Wire wire = Wire::exact);
  void start_all_gather(const at::Tensor& range);
  /// Sends off what a back end has held back in the hope of more.
  void flush_started();
  /// Completes all that was started. On a GPU it orders the current stream after them, and does not block.
  void finish_started();
  /// Waits for the device's current stream, and throws if NCCL fails meanwhile. Not collective.
  void synchronize();

 private:
  detail::MpiComm join_group();
  void use_cpu_backend();
  void use_messages(bool pools_nodes);
  void fall_back_to_messages(const std::string& reason);
  void check(const detail::Operation& operation) const;
  void run(const detail::Operation& operation);
  void start(const detail::Operation& operation);
  at::Tensor own_part(const at::Tensor& range) const;

  World& world_;
  c10::Device device_;
  Transport transport_;
  Group group_;
  int rank_ = 0;
  int size_ = 1;
  std::shared_ptr<detail::Backend> backend_;
  bool started_ = false;
};

/// The world's communicator for CPU tensors on the training thread. The first call is collective.
Communicator& host_communicator(World& world);

}  // namespace lockstep
