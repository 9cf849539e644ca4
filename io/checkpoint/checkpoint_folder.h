#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <set>

#include <lockstep/io/checkpoint/manifest.h>
#include <lockstep/runtime/tensor.h>

// Checkpoints on disk: finding, verifying, publishing and rotating them. For rank 0 alone.
namespace lockstep::detail {

struct StoredCheckpoint {
  std::filesystem::path path;
  Manifest manifest;
};

/// Reads the manifest and checks every byte of every shard. Throws Damaged, naming the file.
StoredCheckpoint verify_checkpoint(const std::filesystem::path& path);

/// The checkpoint that a user's path means: itself, or the newest whole one in a run's folder or its checkpoints/.
StoredCheckpoint locate_checkpoint(const std::filesystem::path& path);

at::Tensor read_stored_tensor(const std::filesystem::path& checkpoint, const Manifest& manifest,
                              const std::string& name);

/// Throws Damaged. The shards are not looked at.
Manifest read_manifest(const std::filesystem::path& checkpoint);

/// A folder of step-NNNNNNNN checkpoints. A removal that fails is tried again later, and is never an error.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path path_of(int64_t step) const;
  /// Whole or not, in no order.
  std::vector<std::filesystem::path> list() const;

  /// The last saved among those that are whole, with a warning for each that it passes over. Nothing if there is
  /// no checkpoint, and an error if there are some but none is whole.
  std::optional<StoredCheckpoint> newest_whole();

  /// Those with a whole manifest, the last saved first.
  std::vector<StoredCheckpoint> newest_first(std::vector<std::string>* complaints = nullptr) const;
  /// Nothing if there is none, or if its manifest is damaged. The shards are not looked at.
  std::optional<StoredCheckpoint> last_published();
  /// Clears away what a dead job left.
  void tidy();
  /// Returns an empty temporary folder for the next checkpoint.
  std::filesystem::path begin(int64_t step) const;
  /// Gives the manifest its sequence number, syncs, and renames the temporary folder.
  void publish(const std::filesystem::path& temporary, Manifest& manifest);
  /// Keeps the newest `keep` or all, the one at step `spared`, and any in which someone has put a file. An interim
  /// checkpoint is kept only while it is the newest.
  void rotate(std::optional<int64_t> keep, std::optional<int64_t> spared);

 private:
  struct Published {
    std::filesystem::path path;
    int64_t step = 0;
    int64_t sequence = 0;
    bool interim = false;
  };

  std::deque<Published>& published();
  std::filesystem::path staging() const;
  void discard(const std::filesystem::path& checkpoint);
  void remove_leftovers();

  std::filesystem::path folder_;
  std::optional<std::deque<Published>> published_;  // Newest first. Read once, so that a save does not grow dearer.
  std::set<std::filesystem::path> leftovers_;
  bool warned_ = false;
  std::set<std::filesystem::path> damaged_;
};

/// Whole or not.
bool is_checkpoint(const std::filesystem::path& path);
/// Given a run's folder, or the folder of its checkpoints.
CheckpointFolder checkpoints_of(const std::filesystem::path& path);

}  // namespace lockstep::detail
