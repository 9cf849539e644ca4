// Preloaded into a job to watch and disturb its file operations.
//
//   FAULT_LOG=FILE    gets a line for each operation under checkpoints/
//   FAULT_STOP_AT=N   freezes the process just before the N-th of those
//   FAULT_NO_LOCKS=1  makes file locks fail, as on Lustre

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <dlfcn.h>
#include <sys/types.h>

namespace {

void note(const char* operation, const std::string& path) {
  static std::atomic<int> count = 0;
  const char* log = std::getenv("FAULT_LOG");
  const size_t begin = path.find("checkpoints");
  if (log == nullptr || begin == std::string::npos || path.ends_with(".claim")) return;
  std::ofstream(log, std::ios::app) << operation << ' ' << path.substr(begin) << '\n';
  const char* stop_at = std::getenv("FAULT_STOP_AT");
  if (stop_at != nullptr && ++count == std::stoi(stop_at)) std::raise(SIGSTOP);
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

template <class Result, class... Arguments>
Result pass_on(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

int fsync(int descriptor) {
  note("fsync", path_of(descriptor));
  return pass_on<int>("fsync", descriptor);
}

ssize_t pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  note("write", path_of(descriptor));
  return pass_on<ssize_t>("pwrite", descriptor, data, bytes, offset);
}

int rename(const char* from, const char* to) noexcept {
  note("rename", from);
  return pass_on<int>("rename", from, to);
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  note("remove", path_of(folder) + '/' + name);
  return pass_on<int>("unlinkat", folder, name, flags);
}

int flock(int descriptor, int operation) noexcept {
  if (std::getenv("FAULT_NO_LOCKS") == nullptr) return pass_on<int>("flock", descriptor, operation);
  errno = ENOLCK;
  return -1;
}
}
