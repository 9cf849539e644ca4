#include <algorithm>
#include <iomanip>

#include <fcntl.h>
#include <unistd.h>

#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/fence.h>
#include <lockstep/io/files/tensor_types.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// Format 1's first release staged its saves beside the checkpoints.
constexpr std::string_view temporary_prefix = ".partial-";
// A checkpoint that makes way for a new one of the same step. It counts as a checkpoint until it is removed.
constexpr std::string_view replaced_suffix = ".replaced";

bool names_a_checkpoint(std::string_view name) {
  if (name.ends_with(replaced_suffix)) name.remove_suffix(replaced_suffix.size());
  return name.starts_with("step-") && parse_integer(name.substr(5));
}

// A bad sector in one checkpoint must not bar the way to the others.
std::string read_or_call_damaged(const std::function<std::string()>& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Damaged(error.what());
  }
}

// NFS itself makes the .nfs files, of those that are removed while someone has them open.
std::vector<fs::path> users_files(const fs::path& checkpoint) {
  std::vector<fs::path> found;
  std::error_code gone;
  for (const fs::path& file : fs::directory_iterator(checkpoint, gone)) {
    const std::string name = file.filename().string();
    const bool is_shard = name.starts_with("shard-") &&
                          name == shard_name(static_cast<size_t>(parse_integer(name.substr(6, 5)).value_or(0)));
    if (name != "manifest.json" && !is_shard && !name.starts_with(".nfs")) found.push_back(file);
  }
  return found;
}

void hand_over_users_files(const fs::path& replaced, const fs::path& successor) {
  std::error_code left_in_place;
  for (const fs::path& file : users_files(replaced))
    fs::rename(file, behind_fence(successor) / file.filename(), left_in_place);
}

}  // namespace

Manifest read_manifest(const fs::path& checkpoint) {
  const fs::path file = checkpoint / "manifest.json";
  if (!fs::exists(file)) throw Damaged(quote_path(file), " is missing");
  return parse_manifest(read_or_call_damaged([&] { return File(file, O_RDONLY).read_all(); }), quote_path(file));
}

StoredCheckpoint verify_checkpoint(const fs::path& path) {
  StoredCheckpoint checkpoint{.path = path, .manifest = read_manifest(path)};
  for (size_t index = 0; index < checkpoint.manifest.shards.size(); ++index) {
    const StoredShard& shard = checkpoint.manifest.shards[index];
    const fs::path file = path / shard_name(index);
    if (!fs::exists(file)) throw Damaged(quote_path(file), " is missing");
    if (const size_t bytes = fs::file_size(file); bytes != shard.bytes) {
      throw Damaged(quote_path(file), " has ", bytes, " bytes instead of ", shard.bytes);
    }
    if (read_or_call_damaged([&] { return checksum_of_file(file); }) != shard.checksum) {
      throw Damaged(quote_path(file), " does not match its checksum");
    }
  }
  return checkpoint;
}

bool is_checkpoint(const fs::path& path) {
  return fs::exists(path / "manifest.json") || fs::exists(path / shard_name(0));
}

CheckpointFolder checkpoints_of(const fs::path& path) {
  return CheckpointFolder(fs::exists(path / "checkpoints") ? path / "checkpoints" : path);
}

StoredCheckpoint locate_checkpoint(const fs::path& path) {
  if (!fs::is_directory(path)) {
    throw InputError(quote_path(path), fs::exists(path) ? " is not a folder" : " does not exist",
                     ". Name a checkpoint such as RUN/checkpoints/step-00000100, or a run's folder.");
  }
  if (is_checkpoint(path)) return verify_checkpoint(path);
  std::optional<StoredCheckpoint> newest = checkpoints_of(path).newest_whole();
  if (!newest) throw InputError(quote_path(path), " holds no checkpoint. Name a checkpoint or a run's folder.");
  return std::move(*newest);
}

at::Tensor read_stored_tensor(const fs::path& checkpoint, const Manifest& manifest, const std::string& name) {
  const StoredTensor& stored = manifest.tensors.at(name);
  return Hdf5File::open(checkpoint / shard_name(stored.shard)).read_as(name, tensor_type_named(stored.type).type);
}

fs::path CheckpointFolder::path_of(int64_t step) const {
  return folder_ / concat("step-", std::setw(8), std::setfill('0'), step);
}

std::vector<fs::path> CheckpointFolder::list() const {
  std::vector<fs::path> found;
  if (!fs::is_directory(folder_)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (names_a_checkpoint(entry.path().filename().string())) found.push_back(entry.path());
  }
  return found;
}

std::vector<StoredCheckpoint> CheckpointFolder::newest_first(std::vector<std::string>* complaints) const {
  std::vector<StoredCheckpoint> found;
  for (const fs::path& path : list()) {
    try {
      found.push_back({.path = path, .manifest = read_manifest(path)});
    } catch (const Damaged& damage) {
      if (complaints != nullptr) complaints->emplace_back(damage.what());
    }
  }
  std::ranges::sort(found, std::greater{}, [](const StoredCheckpoint& each) { return each.manifest.sequence; });
  return found;
}

std::optional<StoredCheckpoint> CheckpointFolder::newest_whole() {
  std::vector<std::string> complaints;
  for (const StoredCheckpoint& candidate : newest_first(&complaints)) {
    try {
      StoredCheckpoint whole = verify_checkpoint(candidate.path);
      for (const std::string& complaint : complaints) {
        log(Level::warning, concat(complaint, "; using ", quote_path(whole.path), " instead."));
      }
      return whole;
    } catch (const Damaged& damage) {
      complaints.emplace_back(damage.what());
      damaged_.insert(candidate.path);
    }
  }
  if (complaints.empty()) return std::nullopt;
  throw InputError("no checkpoint in ", quote_path(folder_), " is whole: ", join(complaints, "; "),
                   ". Restore one from a copy, or start a new run in another ", option("output"), " folder.");
}

std::deque<CheckpointFolder::Published>& CheckpointFolder::published() {
  if (published_) return *published_;
  std::deque<Published> found;
  for (const auto& [path, manifest] : newest_first())
    found.push_back({.path = path, .step = manifest.step, .sequence = manifest.sequence, .interim = manifest.interim});
  return published_.emplace(std::move(found));
}

std::optional<StoredCheckpoint> CheckpointFolder::last_published() {
  if (published().empty()) return std::nullopt;
  try {
    return StoredCheckpoint{.path = published().front().path, .manifest = read_manifest(published().front().path)};
  } catch (const Damaged&) {
    return std::nullopt;
  }
}

fs::path CheckpointFolder::staging() const { return Fence::staging_for(path_of(0)).value(); }

// Renamed first, so that a kill leaves no half of a checkpoint under its name.
void CheckpointFolder::discard(const fs::path& checkpoint) {
  if (!users_files(checkpoint).empty()) return;
  const fs::path doomed = staging() / concat("old-", checkpoint.filename().string());
  std::error_code problem;
  fs::rename(checkpoint, doomed, problem);
  if (!problem) leftovers_.insert(doomed);
}

void CheckpointFolder::remove_leftovers() {
  std::erase_if(leftovers_, [&](const fs::path& leftover) {
    std::error_code problem;
    fs::remove_all(leftover, problem);
    if (problem && !std::exchange(warned_, true)) {
      log(Level::warning, concat("cannot remove ", quote_path(leftover), ": ", problem.message(),
                                 ". It is tried again with each save."));
    }
    return !problem;
  });
}

void CheckpointFolder::tidy() {
  const std::vector<fs::path> entries(fs::directory_iterator(folder_), {});
  for (const fs::path& entry : entries) {
    if (entry.filename().string().starts_with(temporary_prefix)) leftovers_.insert(entry);
  }
  remove_leftovers();
  for (const fs::path& entry : entries) {
    if (entry.extension() != replaced_suffix || !names_a_checkpoint(entry.filename().string())) continue;
    if (const fs::path original = fs::path(entry).replace_extension(); fs::exists(original)) {
      hand_over_users_files(entry, original);
      discard(entry);
    } else {
      fs::rename(entry, behind_fence(original));
    }
  }
  remove_leftovers();
}

fs::path CheckpointFolder::begin(int64_t step) const {
  fs::path temporary = staging() / path_of(step).filename();
  fs::create_directory(temporary);
  return temporary;
}

void CheckpointFolder::publish(const fs::path& temporary, Manifest& manifest) {
  std::deque<Published>& earlier = published();
  manifest.sequence = earlier.empty() ? 1 : earlier.front().sequence + 1;
  const File file(temporary / "manifest.json", O_WRONLY | O_CREAT | O_TRUNC);
  file.append(to_text(manifest));
  file.sync();
  file.close();
  sync_path(temporary);

  const fs::path target = path_of(manifest.step);
  const fs::path replaced = concat(target.string(), replaced_suffix);
  const bool replaces = fs::exists(target);
  if (replaces) fs::rename(target, behind_fence(replaced));
  fs::rename(temporary, target);
  sync_path(folder_);
  // With the first checkpoint, the names of the folders above it must last too.
  for (fs::path above = fs::canonical(folder_); earlier.empty() && above.has_relative_path();) {
    above = above.parent_path();
    if (access(above.c_str(), R_OK | W_OK) == 0) sync_path(above);
  }
  damaged_.erase(target);
  if (replaces) {
    hand_over_users_files(replaced, target);
    discard(replaced);
    std::erase_if(earlier, [&](const Published& each) { return each.path == target; });
  }
  earlier.push_front(
      {.path = target, .step = manifest.step, .sequence = manifest.sequence, .interim = manifest.interim});
}

void CheckpointFolder::rotate(std::optional<int64_t> keep, std::optional<int64_t> spared) {
  std::deque<Published>& all = published();
  const auto is_gone = [](const Published& each) {
    std::error_code unreadable;
    return !fs::exists(each.path, unreadable) && !unreadable;
  };
  int64_t kept = 0;
  bool discarded = false;
  for (const Published& each : all) {
    if (!each.interim && (!keep || kept < *keep)) {
      // A damaged one must not take the place of a whole one.
      if (keep && !damaged_.contains(each.path) && !is_gone(each)) ++kept;
    } else if (&each != &all.front() && each.step != spared) {
      discard(each.path);
      discarded = true;
    }
  }
  if (discarded) std::erase_if(all, is_gone);
  remove_leftovers();
}

}  // namespace lockstep::detail
