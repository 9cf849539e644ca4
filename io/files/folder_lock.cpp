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
#include <lockstep/runtime/supervision.h>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

constexpr const char* file_name = ".claim";

// The lines of a lock. One more may name its supervisor and its generation.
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

// Nothing unless the lock is of this process's own supervisor.
std::optional<bool> is_of_earlier_start(const std::string& lock) {
  const std::optional<Supervision>& own = Supervision::of_process();
  const std::vector<std::string> lines = split(lock, '\n');
  if (!own || lines.size() <= line_count || !lines[line_count].starts_with(own->id + ' ')) return std::nullopt;
  return parse_integer(lines[line_count].substr(own->id.size() + 1)) < own->generation;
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

FolderLock::FolderLock(const fs::path& folder) : fence_(folder), file_(folder / file_name) {
  const std::string id = std::to_string(getpid());
  owner_ = concat(host_name(), '\n', id, '\n', start_time(id), '\n', this_process_table(), '\n');
  if (fs::exists(file_)) {
    const std::string found = contents(file_);
    const std::optional<bool> is_outdated = is_of_earlier_start(found);
    if (is_outdated ? !*is_outdated : holder_lives(file_, found) || (fs::exists(file_) && contents(file_) != found))
      refuse(file_);
    remove_file(file_);
  }
  try {
    const std::optional<Supervision>& supervision = Supervision::of_process();
    claim_.emplace(behind_fence(file_), O_WRONLY | O_CREAT | O_EXCL);
    claim_->append(owner_ + beat_line(0) +
                   (supervision ? concat(supervision->id, ' ', supervision->generation, '\n') : ""));
    claim_->start_sync();
  } catch (const FileError& error) {
    if (error.reason == EEXIST || fence_.is_shut_out()) refuse(file_);
    if (std::error_code ignored; claim_) fs::remove(behind_fence(file_), ignored);
    refuse_output_folder(error.what(), error.reason);
  }
  fence_.shut_out_others();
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
  claim_.reset();
  fs::rename(file_, fence_.staging() / file_name, ignored);
}

void FolderLock::beat() {
  std::unique_lock lock(mutex_);
  for (int64_t count = 1; !released_.wait_for(lock, 1s, [&] { return releasing_; }); ++count) {
    if (fence_.is_shut_out()) {
      abort_with(concat("another job has taken over ", quote_path(file_.parent_path()), ", so this one ends."),
                 exit_code::failed);
    }
    // To the file as it was opened, and so never to a successor's.
    try {
      const std::string line = beat_line(count);
      claim_->write_at(owner_.size(), line.data(), line.size());
      claim_->start_sync();
    } catch (const FileError&) {
      continue;  // If the folder cannot be written, the next save says so.
    }
  }
}

}  // namespace lockstep::detail
