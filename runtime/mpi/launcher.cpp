#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include <unistd.h>

#include <lockstep/runtime/mpi/launcher.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {

bool has_launcher() {
  return std::ranges::any_of(std::array{"PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

// libproc2 does this walk in about as many lines, and would load seven more libraries into every rank.
int find_mpirun() {
  for (int process = getppid(); process > 1;) {
    std::ifstream status(concat("/proc/", process, "/status"));
    int parent = 0;
    for (std::string key, value; status >> key && std::getline(status, value);) {
      const std::string_view name = key == "Name:" ? trim(value) : "";
      if (name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun")
        return process;
      if (key == "PPid:") parent = std::stoi(value);
    }
    process = parent;
  }
  return 0;
}

// Told in quick succession to end, mpirun leaves at once: the second time in Open MPI 4, the third in 5. Its daemons
// then end their ranks.
void make_mpirun_give_up() {
  const int mpirun = find_mpirun();
  for (int signals = 0; mpirun != 0 && signals < 3; ++signals) {
    // At first, for the message to get through. Open MPI 5 kills this rank 250 ms after the first signal.
    std::this_thread::sleep_for(std::chrono::milliseconds(signals == 0 ? 300 : 60));
    kill(mpirun, SIGTERM);
  }
}

}  // namespace lockstep::detail
