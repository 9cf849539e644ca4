#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <lockstep/runtime/detail/terminal.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

std::optional<int> width_of(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

// The mpirun among this process's ancestors; 0 if it is on another host.
int find_mpirun() {
  for (int process = getppid(); process > 1;) {
    std::ifstream status(concat("/proc/", process, "/status"));
    int parent = 0;
    for (std::string key, value; status >> key && std::getline(status, value);) {
      const std::string_view name = trim(value);
      if (key == "Name:" &&
          (name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun")) {
        return process;
      }
      if (key == "PPid:") parent = std::stoi(value);
    }
    process = parent;
  }
  return 0;
}

}  // namespace

std::optional<int> terminal_width() {
  const char* term = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (term != nullptr && std::string_view(term) == "dumb")) return std::nullopt;
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return width_of(STDOUT_FILENO);

  // Open MPI gives every rank a pseudo-terminal, even when mpirun writes to a file. So ask mpirun's own output.
  const std::string output = concat("/proc/", find_mpirun(), "/fd/1");
  std::error_code unreadable;
  if (!std::filesystem::is_character_file(output, unreadable)) return std::nullopt;
  const int descriptor = open(output.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  const std::optional<int> width = width_of(descriptor);
  close(descriptor);
  return width;
}

}  // namespace lockstep::detail
