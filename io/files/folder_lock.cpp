#include <chrono>
#include <cstring>
#include <fstream>
#include <iomanip>

#include <fcntl.h>
#include <unistd.h>

#include <lockstep/io/files.h>
#include <lockstep/io/files/folder_lock.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/job.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

constexpr const char* file_name = ".claim";

// The lines of a lock.
enum Line : uint8_t { host, process, started, process_table, beats, line_count };

// Empty if there is no such file. A network file system's error is often gone a moment later.
std::string contents(const fs::path& file) {
  for (int tries = 1;; ++tries) {
    try {
      return File(file, O_RDONLY).read_all();
    } catch (const FileError& error) {
      if (error.reason == ENOENT || error.reason == ENOTDIR) return "";
      if (tries == 5) throw;
      std::this_thread::sleep_for(100ms);
    }
  }
}

// A holder that cannot read its own lock goes on, as nothing says that it has lost it.
std::string contents_or_nothing(const fs::path& file) {
  try {
    return contents(file);
  } catch (const Error&) {
    return "";
  }
}

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// Tells a process from a later one with the same id. Empty if it is dead.
std::string start_time(const std::string& id) {
  const std::string status = first_line(concat("/proc/", id, "/stat"));
  const std::vector<std::string> fields = split(status.substr(std::min(status.size(), status.rfind(')'))), ' ');
  constexpr size_t state = 1;
  constexpr size_t start = 20;
  return fields.size() > start && fields[state] != "Z" ? fields[start] : "";
}

// The same for processes whose ids mean the same: one boot of one kernel, one namespace.
std::string this_process_table() {
  std::error_code unreadable;
  return concat(first_line("/proc/sys/kernel/random/boot_id"), ' ',
                fs::read_symlink("/proc/self/ns/pid", unreadable).string());
}

bool holder_lives(const fs::path& file, const std::string& lock) {
  const std::vector<std::string> lines = split(lock, '\n');
  if (lines.size() >= line_count && lines[process_table] == this_process_table()) {
    return start_time(lines[process]) == lines[started];
  }
  for (auto waited = 0ms; waited < 10s; waited += 100ms) {
    std::this_thread::sleep_for(100ms);
    const std::string now = contents(file);
    if (now != lock) return !now.empty();
  }
  return false;
}

[[noreturn]] void refuse(const fs::path& file) {
  const std::vector<std::string> lines = split(contents(file), '\n');
  throw InputError(quote_path(file.parent_path()), " is in use by another job",
                   lines.size() >= line_count
                       ? concat(" (process ", printable(lines[process]), " on ", printable(lines[host]), ")")
                       : "",
                   ". Wait for it to end, or use another ", option("output"), " folder.");
}

std::string beat_line(int64_t count) { return concat(std::setw(12), count, '\n'); }

}  // namespace

FolderLock::FolderLock(const fs::path& folder) : file_(folder / file_name) {
  const std::string id = std::to_string(getpid());
  owner_ = concat(host_name(), '\n', id, '\n', start_time(id), '\n', this_process_table(), '\n');
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (!problem && access(folder.c_str(), W_OK) != 0) problem.assign(errno, std::generic_category());
  if (problem)
    refuse_output_folder(concat("cannot write to ", quote_path(folder), ": ", problem.message()), problem.value());

  if (fs::exists(file_)) {
    const std::string found = contents(file_);
    if (holder_lives(file_, found) || (fs::exists(file_) && contents(file_) != found)) refuse(file_);
    fs::remove(file_);
  }
  try {
    File(file_, O_WRONLY | O_CREAT | O_EXCL).append(owner_ + beat_line(0));
  } catch (const FileError& error) {
    if (error.reason == EEXIST) refuse(file_);
    fs::remove(file_, problem);
    refuse_output_folder(error.what(), error.reason);
  }
  heart_ = std::thread([this] { beat(); });
}

bool FolderLock::is_held(const fs::path& folder) {
  const std::string found = contents(folder / file_name);
  return !found.empty() && holder_lives(folder / file_name, found);
}

FolderLock::~FolderLock() {
  {
    const std::scoped_lock lock(mutex_);
    releasing_ = true;
  }
  released_.notify_all();
  heart_.join();
  std::error_code ignored;
  if (contents_or_nothing(file_).starts_with(owner_)) fs::remove(file_, ignored);
}

void FolderLock::beat() {
  std::unique_lock lock(mutex_);
  for (int64_t count = 1; !released_.wait_for(lock, 1s, [&] { return releasing_; }); ++count) {
    const std::string found = contents_or_nothing(file_);
    if (!found.empty() && !found.starts_with(owner_)) {
      abort_with(concat("another job has taken over ", quote_path(file_.parent_path()), ", so this one ends."),
                 exit_code::failed);
    }
    // Reopened each time, as NFS shows a change to other hosts only after a close. If the folder cannot be
    // written, the next save says so.
    std::fstream stream(file_, std::ios::in | std::ios::out);
    stream << owner_ << beat_line(count);
  }
}

}  // namespace lockstep::detail
