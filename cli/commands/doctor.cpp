#include <algorithm>
#include <chrono>
#include <cstring>
#include <iomanip>
#include <set>

#include <ATen/ops/arange.h>
#include <sched.h>
#include <unistd.h>

#include <lockstep/cli/commands/doctor.h>
#include <lockstep/cli/options/training_options.h>
#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/inspection.h>

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

// As in "0-3,8".
std::string allowed_cpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return "unknown";
  std::vector<std::string> ranges;
  for (int first = 0; first < CPU_SETSIZE; ++first) {
    if (!CPU_ISSET(first, &allowed)) continue;
    int last = first;
    while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, &allowed)) ++last;
    ranges.push_back(last == first ? concat(first) : concat(first, '-', last));
    first = last;
  }
  return join(ranges, ",");
}

void check_ranks(World& world) {
  const std::string mine = concat("rank ", world.rank(), " on ", world.hosts()[static_cast<size_t>(world.rank())],
                                  ": device ", world.device(), ", CPUs ", allowed_cpus(), ", ",
                                  counted(world.threads(), "thread"), "; ", library_versions());
  for (const std::string& line : gather_objects(world, mine)) world.print(line);
  for (const std::string& notice : world.notices()) world.print(notice);
  const std::vector<std::string> versions = gather_objects(world, library_versions());
  if (std::set(versions.begin(), versions.end()).size() > 1) {
    throw JobError(
        "the ranks have different versions of their libraries, as listed above. Load the same on every node.");
  }
}

void name_transport(const World& world) {
  const std::string transport = World::mpi_transport();
  if (transport.empty()) return;
  std::error_code none;
  const bool passes_over_infiniband = transport == "ob1" && world.nodes() > 1 &&
                                      fs::directory_iterator("/sys/class/infiniband", none) != fs::directory_iterator();
  world.print("MPI transport: ", transport,
              passes_over_infiniband ? ". This host has InfiniBand, which ucx would use better. Open MPI leaves out a "
                                       "UCX that was built without threads (--enable-mt)."
                                     : "");
}

void check_allreduce(World& world) {
  constexpr int64_t elements = int64_t{1} << 22;
  constexpr int rounds = 5;
  Communicator communicator(world);
  // Whole numbers, so that the right sum is known to the bit.
  const at::Tensor pattern = (at::arange(elements) % 251).to(world.device(), at::kFloat);
  const at::Tensor expected = (pattern * world.size()) + (int64_t{world.size()} * (world.size() - 1) / 2);
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    const at::Tensor values = pattern + world.rank();
    communicator.barrier();
    const auto started = std::chrono::steady_clock::now();
    communicator.allreduce(values);
    communicator.synchronize();
    times.push_back(
        reduce(world, std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count(), Reduce::max));
    if (!values.equal(expected)) throw Error("an allreduce gave a wrong sum. Check this node's memory and network.");
  }
  std::ranges::sort(times);
  const double bus_bytes = static_cast<double>(pattern.nbytes()) * 2 * (world.size() - 1) / world.size();
  world.print("allreduce of 16 MB over ", communicator.backend(), ": correct", std::setprecision(3),
              world.size() > 1 ? concat(std::setprecision(3), ", ", 1e3 * times[rounds / 2], " ms, bus bandwidth ",
                                        bus_bytes / times[rounds / 2] / 1e9, " GB/s")
                               : ", and with one rank nothing moves");
}

// Tries the nearest folder that exists, and leaves nothing behind.
void check_output(const World& world, const fs::path& output) {
  fs::path folder = fs::absolute(output);
  std::error_code unreadable;
  while (!fs::exists(folder, unreadable) && folder.has_relative_path()) folder = folder.parent_path();
  std::string probe = folder / ".doctor-XXXXXX";
  const int descriptor = mkstemp(probe.data());
  const bool written = descriptor >= 0 && write(descriptor, "?", 1) == 1 && fsync(descriptor) == 0;
  const int reason = errno;
  if (descriptor >= 0) {
    close(descriptor);
    unlink(probe.c_str());
  }
  if (!written) {
    throw InputError("cannot write to ", quote(folder.string()), ": ", std::strerror(reason),
                     ". Choose another --output folder.");
  }
  world.print("output ", quote(output.string()), ": can be written, ", fs::space(folder).available >> 30U, " GB free");
}

}  // namespace

void doctor(Options options) {
  options.assume("stall-timeout", "30s");
  options.assume("output", "runs");
  World world(world_options(options));
  check_ranks(world);
  name_transport(world);
  check_allreduce(world);
  on_main(world, [&] { check_output(world, options.text("output")); });
  world.print("All checks passed on ", counted(world.size(), "rank"), " and ", counted(world.nodes(), "node"), ".");
}

}  // namespace lockstep::cli
