#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <random>
#include <thread>
#include <utility>

#include <fcntl.h>

#include <lockstep/io/files/cache.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

fs::path usual_cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (!variable("LOCKSTEP_CACHE").empty()) return variable("LOCKSTEP_CACHE");
  return (variable("XDG_CACHE_HOME").empty() ? variable("HOME") / ".cache" : variable("XDG_CACHE_HOME")) / "lockstep";
}

// Waits for as long as the lock's holder gets on. False if the file system has no locks.
bool wait_for_lock(const File& lock, const fs::path& partial) {
  using namespace std::chrono_literals;
  int64_t size = 0;
  auto grown = std::chrono::steady_clock::now();
  int reason = 0;
  while ((reason = lock.try_to_lock()) == EWOULDBLOCK) {
    const int64_t now = state_of(partial).value_or(FileState()).size;
    if (std::exchange(size, now) != now) grown = std::chrono::steady_clock::now();
    if (std::chrono::steady_clock::now() - grown > 10min) {
      throw Error("another process has been writing ", quote_path(partial),
                  " for ten minutes with no progress. End it, ", "or name another ", option("cache"), " folder.");
    }
    std::this_thread::sleep_for(100ms);
  }
  return reason == 0;
}

}  // namespace

void Cache::Key::add_file(const fs::path& file) {
  subject.add(fs::absolute(file).lexically_normal().string() + '\0');
  const FileState found = state_of(file).value_or(FileState());
  state.add(&found, sizeof found);
}

Cache::Cache(const fs::path& folder) : folder_(fs::absolute(folder.empty() ? usual_cache_folder() : folder)) {}

std::optional<fs::path> Cache::find(const Key& key) const {
  return state_of(folder_ / key.name()) ? std::optional(folder_ / key.name()) : std::nullopt;
}

fs::path Cache::make(const Key& key, const std::function<void(const File&)>& write) const {
  const auto refuse = [&](const char* what, int reason) {
    refuse_output_folder(concat(what, ". Name a folder with room for a copy of the data with ", option("cache"), "."),
                         reason);
  };
  try {
    write_entry(key, write);
  } catch (const FileError& error) {
    refuse(error.what(), error.reason);
  } catch (const fs::filesystem_error& error) {
    refuse(concat("cannot write to ", quote_path(folder_), ": ", error.code().message()).c_str(), error.code().value());
  }
  return folder_ / key.name();
}

void Cache::write_entry(const Key& key, const std::function<void(const File&)>& write) const {
  // Entries are copies of data that others may have no right to read.
  if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
  const File lock(folder_ / (key.subject.hex() + ".lock"), O_RDWR | O_CREAT);
  fs::path partial = folder_ / (key.name() + ".partial");
  const bool is_alone = wait_for_lock(lock, partial);
  if (find(key)) return;
  if (is_alone) {
    for (const fs::path& each : fs::directory_iterator(folder_)) {
      if (each.filename().string().starts_with(key.subject.hex() + '-')) fs::remove(each);
    }
  } else {
    partial += std::to_string(std::random_device()());
  }
  std::error_code ignored;
  try {
    const File file(partial, O_RDWR | O_CREAT | O_EXCL);
    fs::permissions(partial, fs::perms::owner_read | fs::perms::owner_write, ignored);
    write(file);
    file.sync();
    // An entry that is there may be open, and its readers would take another for changed data.
    if (!find(key)) fs::rename(partial, folder_ / key.name());
  } catch (const std::exception&) {
    fs::remove(partial, ignored);
    throw;
  }
  fs::remove(partial, ignored);
}

}  // namespace lockstep::detail
