#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <set>

#include <sched.h>
#include <unistd.h>

#include <lockstep/runtime/device/placement.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

// hwloc gives the same answer, but maps the whole machine first: 4.5 ms against 0.03 ms on two cores, on every rank.
std::vector<int> cores_of(pid_t process) {
  cpu_set_t allowed;
  if (sched_getaffinity(process, sizeof allowed, &allowed) != 0) return {0};
  std::set<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream siblings(concat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  return {cores.begin(), cores.end()};
}

}  // namespace

std::vector<int> allowed_cores() { return cores_of(0); }

int job_cores() {
  auto cores = static_cast<int>(std::max(cores_of(getppid()).size(), allowed_cores().size()));
  std::ifstream limit("/sys/fs/cgroup/cpu.max");
  double quota = 0;
  double period = 0;
  if (limit >> quota >> period) cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  return cores;
}

CoreShare share_cores(const std::vector<std::vector<int>>& cores_of_ranks, int local_rank, int available_cores,
                      int requested_threads) {
  std::map<int, int> ranks_on_core;
  for (const std::vector<int>& cores : cores_of_ranks) {
    for (const int core : cores) ++ranks_on_core[core];
  }
  const auto used_cores = static_cast<int>(ranks_on_core.size());
  double share = 0;
  for (const int core : cores_of_ranks[static_cast<size_t>(local_rank)]) share += 1.0 / ranks_on_core[core];
  share *= std::min(1.0, static_cast<double>(available_cores) / used_cores);
  const auto whole_cores = static_cast<int>(share + 1e-9);

  CoreShare result{.threads = requested_threads > 0 ? requested_threads : std::max(whole_cores, 1)};
  result.crowded = result.threads > whole_cores;
  const int fair_share = available_cores / static_cast<int>(cores_of_ranks.size());
  if (fair_share > whole_cores && (requested_threads == 0 || result.crowded)) {
    result.hint = concat("The ranks are bound to ", used_cores, " of this node's ", available_cores,
                         " cores. To use the rest, give mpirun --map-by slot:PE=", fair_share,
                         " or --bind-to none (srun: --cpus-per-task=", fair_share, ").");
  } else if (result.crowded && result.threads > 1) {
    result.hint = concat("Each rank has ", result.threads, " threads for ", counted(whole_cores, "whole core"),
                         "; a lower ", option("threads"), " will be faster.");
  }
  return result;
}

GpuPick pick_gpu(int local_rank, int visible, const std::vector<int>& listed) {
  if (visible == 0) return {.obstacle = "no GPU is visible"};
  // A launcher that gives each rank its own GPU shows it as device 0; ranks that collide are found by identity.
  if (listed.empty()) return {.index = local_rank % visible};
  if (local_rank >= std::ssize(listed)) {
    return {.obstacle = concat("the node has more ranks than the ", counted(std::ssize(listed), "GPU"), " listed")};
  }
  const int index = listed[static_cast<size_t>(local_rank)];
  if (index < 0 || index >= visible) {
    return {.obstacle = concat("GPU ", index, " is not among the ", visible, " visible, which count from 0")};
  }
  return {.index = index};
}

std::string gpu_conflict(const std::vector<std::string>& identities, int local_rank) {
  const auto first = std::ranges::find(identities, identities[static_cast<size_t>(local_rank)]) - identities.begin();
  return first == local_rank ? "" : concat("local ranks ", first, " and ", local_rank, " would share one GPU");
}

}  // namespace lockstep::detail
