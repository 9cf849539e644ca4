#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/runtime/detail/mpi.h>
#include <lockstep/runtime/detail/watchdog.h>
#include <lockstep/runtime/world.h>

namespace lockstep {
class Communicator;
}

namespace lockstep::detail {

struct WorldState {
  WorldOptions options;
  MpiComm all;
  MpiComm local;
  int node = 0;
  int nodes = 1;
  std::vector<std::string> hosts;
  c10::Device device = c10::kCPU;
  int threads = 1;
  std::vector<std::string> notices;
  int communicating_forwards = 0;  // How many SyncBatchNorm objects live.
  bool told_of_small_shared_memory = false;
  std::optional<Watchdog> watchdog;

  // Made by collectives/ on first use, and held here so that it ends before MPI does.
  std::shared_ptr<Communicator> host_communicator;
};

}  // namespace lockstep::detail
