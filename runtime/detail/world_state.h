#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/runtime/detail/mpi.h>
#include <lockstep/runtime/detail/watchdog.h>
#include <lockstep/runtime/world.h>

namespace lockstep::detail {

struct WorldState {
  WorldOptions options;
  MpiComm all;
  MpiComm local;
  std::vector<int> node_of_rank;
  int nodes = 1;
  std::vector<std::string> hosts;
  c10::Device device = c10::kCPU;
  int threads = 1;
  std::vector<std::string> notices;
  int communicating_forwards = 0;  // While above 0, all ranks must run equally many passes.
  std::optional<Watchdog> watchdog;

  // Made by collectives/ on first use, and held here so that it ends before MPI does.
  std::shared_ptr<void> host_communicator;

  // For tests with no GPU: CPU tensors go through the code that is meant for one, NCCL's back end included.
  bool acts_as_gpu = false;

  bool takes_gpu_path() const { return device.is_cuda() || acts_as_gpu; }
  void require_possible(Transport transport) const;
};

}  // namespace lockstep::detail
