#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iomanip>

#include <sys/resource.h>
#include <unistd.h>

#include <lockstep/runtime/device.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/world.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Slurm and containers set their limit on the process's control group, or on one above it.
double memory_of_node() {
  double least = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const fs::path root = fs::path("/sys/fs/cgroup") / fields[1];
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      std::ifstream file(root / group / (fields[1].empty() ? "memory.max" : "memory.limit_in_bytes"));
      if (double limit = 0; file >> limit) least = std::min(least, limit);
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

double usable_memory(int processes) {
  static const double of_node = memory_of_node();
  double usable = of_node / processes;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      usable = std::min(usable, static_cast<double>(limit.rlim_cur));
  }
  return usable;
}

double device_memory(const World& world) {
  return world.device().is_cuda() ? static_cast<double>(detail::gpu_bytes(world.device().index()))
                                  : usable_memory(world.local_size());
}

std::string readable_bytes(double bytes) {
  constexpr std::array units{"KB", "MB", "GB", "TB", "PB"};
  size_t unit = 0;
  for (bytes /= 1024; bytes >= 1000 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return concat(std::fixed, std::setprecision(bytes < 10 ? 1 : 0), bytes, ' ', units[unit]);
}

void require_memory(double bytes, const std::string& what, const std::string& remedy) {
  if (bytes <= usable_memory()) return;
  throw InputError(what, " would take ", readable_bytes(bytes), " of memory, and there are ",
                   readable_bytes(usable_memory()), ". ", remedy);
}

}  // namespace lockstep
