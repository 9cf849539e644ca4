#include <cstring>
#include <mutex>
#include <random>
#include <set>

#include <lockstep/io/files.h>
#include <lockstep/io/files/fence.h>

namespace lockstep::detail {
namespace {

constexpr std::string_view staging_prefix = ".start-";

struct Fences {
  std::mutex mutex;
  std::set<fs::path> stagings;
};

Fences& own_fences() {
  static auto* const all = new Fences();  // A save that was left behind may ask while the process ends.
  return *all;
}

}  // namespace

Fence::Fence(const fs::path& folder) {
  std::random_device random;
  staging_ = folder / concat(staging_prefix, std::hex, random(), random());
  std::error_code problem;
  fs::create_directories(staging_, problem);
  if (problem)
    refuse_output_folder(concat("cannot write to ", quote_path(folder), ": ", problem.message()), problem.value());
  const std::scoped_lock lock(own_fences().mutex);
  own_fences().stagings.insert(staging_);
}

Fence::~Fence() {
  std::error_code left_for_the_next_start;
  fs::remove_all(staging_, left_for_the_next_start);
  const std::scoped_lock lock(own_fences().mutex);
  own_fences().stagings.erase(staging_);
}

void Fence::shut_out_others() const {
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(staging_.parent_path()), {})) {
    if (entry == staging_ || !entry.filename().string().starts_with(staging_prefix)) continue;
    std::error_code problem;
    fs::rename(entry, staging_ / entry.filename(), problem);
    if (problem && fs::exists(entry)) {
      throw Error("cannot take ", quote_path(staging_.parent_path()),
                  " over from an earlier start: ", problem.message());
    }
    fs::remove_all(staging_ / entry.filename(), problem);
  }
}

bool Fence::is_shut_out() const {
  std::error_code unreadable;
  return !fs::exists(staging_, unreadable) && !unreadable && fs::exists(staging_.parent_path(), unreadable);
}

std::optional<fs::path> Fence::staging_for(const fs::path& file) {
  const std::scoped_lock lock(own_fences().mutex);
  for (const fs::path& staging : own_fences().stagings) {
    if (staging.parent_path() == file.parent_path()) return staging;
  }
  return std::nullopt;
}

fs::path behind_fence(const fs::path& file) {
  const std::optional<fs::path> staging = Fence::staging_for(file);
  return staging ? *staging / ".." / file.filename() : file;
}

void remove_file(const fs::path& file) {
  const std::optional<fs::path> staging = Fence::staging_for(file);
  if (!fs::exists(fs::symlink_status(file))) return;
  if (staging) fs::rename(file, *staging / file.filename());
  fs::remove(staging ? *staging / file.filename() : file);
}

}  // namespace lockstep::detail
