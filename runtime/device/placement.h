#pragma once

#include <optional>
#include <string>
#include <vector>

// Which cores and which GPU a rank uses.
namespace lockstep::detail {

/// The physical cores that this process may run on, each known by its first hardware thread.
std::vector<int> allowed_cores();

/// How many cores of this node the job could use: the launcher's, within the container's CPU quota.
int job_cores();

struct CoreShare {
  int threads = 1;
  bool crowded = false;  ///< The rank has more threads than cores to itself.
  std::string hint;      ///< How to launch better, if cores lie idle or are overfilled.
};

/// Splits each core evenly among the node's ranks that may run on it. `requested_threads` of 0 takes the share.
CoreShare share_cores(const std::vector<std::vector<int>>& cores_of_ranks, int local_rank, int available_cores,
                      int requested_threads);

struct GpuPick {
  std::optional<int> index;
  std::string obstacle;  ///< Why there is none.
};

GpuPick pick_gpu(int local_rank, int visible, const std::vector<int>& listed);

/// Says so if an earlier rank of the node has the same GPU as `local_rank`; else empty.
std::string gpu_conflict(const std::vector<std::string>& identities, int local_rank);

}  // namespace lockstep::detail
