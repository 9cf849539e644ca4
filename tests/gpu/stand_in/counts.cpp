// With STAND_IN_COUNTS=PREFIX, each rank writes PREFIX.RANK.json as it exits.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

#include <unistd.h>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr std::array<std::string_view, 9> names{"launches",  "gemms",      "h2d",        "d2h",        "d2d",
                                                "d2h_bytes", "host_waits", "nccl_calls", "nccl_groups"};
std::array<std::atomic<size_t>, names.size()> counts;
std::atomic<pid_t> reporter;

[[gnu::destructor]] void write_counts() {
  const char* prefix = std::getenv("STAND_IN_COUNTS");
  if (prefix == nullptr || reporter != getpid()) return;
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  std::ofstream file(std::string(prefix) + '.' + (rank != nullptr ? rank : "0") + ".json");
  for (size_t i = 0; i < names.size(); ++i) file << (i == 0 ? "{\"" : ", \"") << names[i] << "\": " << counts[i];
  file << "}\n";
}

}  // namespace

int count(Counter counter, size_t amount) {
  counts[counter] += amount;
  return 0;
}

void report_at_exit() { reporter = getpid(); }

/// For a program that takes its own measurements. It is -1 for an unknown name.
extern "C" [[gnu::visibility("default")]] int64_t stand_in_count(const char* name) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<int64_t>(counts[i].load());
  }
  return -1;
}

}  // namespace stand_in
