#include <chrono>
#include <cstring>
#include <fstream>
#include <iomanip>

#include <fcntl.h>
#include <unistd.h>

#include <lockstep/io/detail/claim.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/runtime/detail/job.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

constexpr const char* file_name = ".claim";

// The lines of a claim.
enum Line : uint8_t { host, process, started, process_table, beats, line_count };

std::string contents(const fs::path& file) {
  std::ifstream stream(file);
  return {std::istreambuf_iterator<char>(stream), {}};
}

// Tells a process from a later one with the same id. Empty if it is dead.
std::string start_time(const std::string& id) {
  const std::string status = contents(concat("/proc/", id, "/stat"));
  const std::vector<std::string> fields = split(status.substr(std::min(status.size(), status.rfind(')'))), ' ');
  constexpr size_t state = 1;
  constexpr size_t start = 20;
  return fields.size() > start && fields[state] != "Z" ? fields[start] : "";
}

// The same for processes whose ids mean the same: one boot of one kernel, one namespace.
std::string this_process_table() {
  std::error_code unreadable;
  return concat(trim(contents("/proc/sys/kernel/random/boot_id")), ' ',
                fs::read_symlink("/proc/self/ns/pid", unreadable).string());
}

bool holder_lives(const fs::path& file, const std::string& claim) {
  const std::vector<std::string> lines = split(claim, '\n');
  if (lines.size() >= line_count && lines[process_table] == this_process_table()) {
    return start_time(lines[process]) == lines[started];
  }
  for (auto waited = 0ms; waited < 10s; waited += 100ms) {
    std::this_thread::sleep_for(100ms);
    const std::string now = contents(file);
    if (now != claim) return !now.empty();
  }
  return false;
}

[[noreturn]] void refuse(const fs::path& file) {
  const std::vector<std::string> lines = split(contents(file), '\n');
  throw InputError(quote_path(file.parent_path()), " is in use by another job",
                   lines.size() >= line_count
                       ? concat(" (process ", printable(lines[process]), " on ", printable(lines[host]), ")")
                       : "",
                   ". Wait for it to end, or use another --output folder.");
}

std::string beat_line(int64_t count) { return concat(std::setw(12), count, '\n'); }

}  // namespace

Claim::Claim(const fs::path& folder) : file_(folder / file_name) {
  const std::string id = std::to_string(getpid());
  owner_ = concat(host_name(), '\n', id, '\n', start_time(id), '\n', this_process_table(), '\n');
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (!problem && access(folder.c_str(), W_OK) != 0) problem.assign(errno, std::generic_category());
  if (problem) {
    throw InputError("cannot write to ", quote_path(folder), ": ", problem.message(),
                     ". Choose another --output folder.");
  }

  if (fs::exists(file_)) {
    const std::string found = contents(file_);
    if (holder_lives(file_, found) || (fs::exists(file_) && contents(file_) != found)) refuse(file_);
    fs::remove(file_);
  }
  try {
    File(file_, O_WRONLY | O_CREAT | O_EXCL).append(owner_ + beat_line(0));
  } catch (const Error& error) {
    if (!contents(file_).empty()) refuse(file_);
    fs::remove(file_, problem);
    throw InputError(error.what(), ". Choose another --output folder.");
  }
  heart_ = std::thread([this] { beat(); });
}

bool Claim::is_held(const fs::path& folder) {
  const std::string found = contents(folder / file_name);
  return !found.empty() && holder_lives(folder / file_name, found);
}

Claim::~Claim() {
  {
    const std::scoped_lock lock(mutex_);
    releasing_ = true;
  }
  released_.notify_all();
  heart_.join();
  std::error_code ignored;
  if (contents(file_).starts_with(owner_)) fs::remove(file_, ignored);
}

void Claim::beat() {
  std::unique_lock lock(mutex_);
  for (int64_t count = 1; !released_.wait_for(lock, 1s, [&] { return releasing_; }); ++count) {
    const std::string found = contents(file_);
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
