// Preloaded into a job to watch and disturb its file operations.
//
//   FAULT_LOG=FILE    gets a line for each operation under checkpoints/
//   FAULT_LOG_READS=1 counts reads among those
//   FAULT_STOP_AT=N   freezes the process just before the N-th of those
//   FAULT_NO_LOCKS=1  makes file locks fail, as on Lustre
//   FAULT_CLOSE=TEXT  makes close fail for files with that in their name, as on NFS when a quota is full
//   FAULT_READ=TEXT   makes the first read of such a file fail
//   FAULT_BUSY=N      makes the first N removals under checkpoints/ fail, as NFS does for a file that is open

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

bool is_named_by(const char* variable, int descriptor) {
  const char* text = std::getenv(variable);
  return text != nullptr && path_of(descriptor).find(text) != std::string::npos;
}

int fail(int reason) {
  errno = reason;
  return -1;
}

bool fails_to_read(int descriptor) {
  static std::atomic_flag failed;
  if (std::getenv("FAULT_LOG_READS") != nullptr) note("read", path_of(descriptor));
  return is_named_by("FAULT_READ", descriptor) && !failed.test_and_set();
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
  static std::atomic<int> count = 0;
  const char* busy = std::getenv("FAULT_BUSY");
  if (busy != nullptr && path_of(folder).find("checkpoints") != std::string::npos && ++count <= std::stoi(busy))
    return fail(EBUSY);
  return pass_on<int>("unlinkat", folder, name, flags);
}

int close(int descriptor) {
  const bool fails = is_named_by("FAULT_CLOSE", descriptor);
  const int result = pass_on<int>("close", descriptor);
  return fails ? fail(EDQUOT) : result;
}

ssize_t read(int descriptor, void* data, size_t bytes) {
  return fails_to_read(descriptor) ? fail(EIO) : pass_on<ssize_t>("read", descriptor, data, bytes);
}

ssize_t pread(int descriptor, void* data, size_t bytes, off_t offset) {
  return fails_to_read(descriptor) ? fail(EIO) : pass_on<ssize_t>("pread", descriptor, data, bytes, offset);
}

int flock(int descriptor, int operation) noexcept {
  if (std::getenv("FAULT_NO_LOCKS") == nullptr) return pass_on<int>("flock", descriptor, operation);
  return fail(ENOLCK);
}
}
