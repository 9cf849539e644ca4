#include <cstdlib>
#include <filesystem>
#include <string>

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <lockstep/runtime/console.h>
#include <lockstep/runtime/mpi/launcher.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

std::optional<int> width_of(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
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
