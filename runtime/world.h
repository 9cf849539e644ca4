#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <c10/core/Device.h>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/flags.h>
#include <lockstep/runtime/log.h>

namespace lockstep {

namespace detail {
class Gpus;
class MpiComm;
struct WorldState;
}  // namespace detail

enum class DeviceChoice : uint8_t { automatic, cpu, cuda };

/// How ranks exchange CPU tensors. `automatic` is shared memory on one node and MPI messages on several.
enum class Transport : uint8_t { automatic, mpi, shared_memory };

struct WorldOptions {
  /// `automatic` takes GPUs if every rank gets one of its own.
  DeviceChoice device = DeviceChoice::automatic;
  /// The GPUs that a node's ranks take, in order. Empty means all that a rank sees.
  std::vector<int> gpus;
  /// Compute threads for each rank; 0 is the rank's share of the cores.
  int threads = 0;
  Transport transport = Transport::automatic;
  /// How long a rank may keep the others waiting before the job is ended with its name. 0 is for ever.
  double stall_timeout_seconds = 600;
  /// The same for a rank that does not even answer, as it is frozen, dead or cut off. The shorter of the two counts.
  double silence_timeout_seconds = 15;
  /// While the World lives, malloc keeps large blocks that are freed, so that the next update can use them at once.
  bool keep_freed_memory = true;
};

/// This process as one rank of a job. Make one, at the top of `main`.
///
/// An exception that nobody catches, on any rank, prints that rank's message and ends the whole job: with exit
/// code 2 for an InputError and 1 for anything else.
class World {
 public:
  explicit World(const WorldOptions& options = {});
  /// Internal: with another source of GPUs than CUDA.
  World(const WorldOptions& options, const detail::Gpus* gpus);
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const;
  int size() const;
  int local_rank() const;
  int local_size() const;
  int node() const;
  int nodes() const;
  bool is_main() const { return rank() == 0; }
  bool is_local_main() const { return local_rank() == 0; }
  /// The host name of each rank.
  const std::vector<std::string>& hosts() const;

  /// The node of each rank.
  const std::vector<int>& node_of_rank() const;

  const WorldOptions& options() const;
  c10::Device device() const;
  bool has_gpu() const;
  int threads() const;
  /// The layer that Open MPI has chosen for messages, such as `ucx` or `ob1`; empty with another MPI.
  static std::string mpi_transport();
  /// Why this device was chosen, and hints on binding; for a start-up summary.
  const std::vector<std::string>& notices() const;

  /// Seeds LibTorch's global generators for the CPU and this rank's device.
  void seed(uint64_t seed) const;
  /// They belong to the process, so a signal can raise one before the World exists.
  static Flags& flags();

  /// Prints a line once for the job.
  template <class... Parts>
  void print(const Parts&... parts) const {
    if (is_main()) log(Level::info, concat(parts...));
  }

  void barrier() const;
  /// Runs `section` on rank 0, then on the others: for filling a cache that all then read.
  void main_first(const std::function<void()>& section) const;
  /// The same, with each node's first rank going first.
  void local_main_first(const std::function<void()>& section) const;

  /// Whether a CommunicatingForward lives.
  bool forward_communicates() const;
  /// Throws an InputError if the ranks cannot use that transport.
  void require_possible(Transport transport) const;

  /// Internal: the MPI communicators of all ranks and of this node's.
  const detail::MpiComm& all_ranks() const;
  const detail::MpiComm& node_ranks() const;
  /// Internal: holds the communicator for CPU tensors, so that it ends before MPI does.
  std::shared_ptr<void>& host_communicator_slot();

 private:
  friend class CommunicatingForward;

  std::unique_ptr<detail::WorldState> state_;
};

/// Says, while it lives, that forward passes make collective calls. Loaders then give all ranks equally many passes.
class CommunicatingForward {
 public:
  explicit CommunicatingForward(World& world);
  ~CommunicatingForward();
  CommunicatingForward(const CommunicatingForward&) = delete;
  CommunicatingForward& operator=(const CommunicatingForward&) = delete;

 private:
  World& world_;
};

/// Runs `program` and returns its exit code. If it throws on some or all ranks, one message is printed for the
/// job, which ends with code 1 or 2. Unlike a bare World, this also covers errors from before the World exists.
int run(const std::function<int()>& program);

/// For a command that needs no other ranks, before it makes its World. In a step of srun, such as the shell of
/// `srun --pty`, the other tasks may never come, so this one goes on alone. False for all but the step's first task.
bool go_on_alone();

/// Tells the other ranks that a long stretch of work, such as loading data, is no stall. Lasts while it lives.
class SlowPhase {
 public:
  explicit SlowPhase(const char* name);
  ~SlowPhase();
  SlowPhase(const SlowPhase&) = delete;
  SlowPhase& operator=(const SlowPhase&) = delete;

 private:
  const char* outer_;
};

}  // namespace lockstep
