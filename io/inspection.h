#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/io/record.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

/// What a checkpoint holds, after every byte of it has been checked.
struct CheckpointReport {
  struct Tensor {
    std::string name;
    std::string type;
    std::vector<int64_t> shape;
  };

  std::filesystem::path path;
  /// Empty if it is whole. Otherwise it names the file at fault, and the rest is unset.
  std::string damage;
  int64_t format_version = 0;
  int64_t step = 0;
  int64_t sequence = 0;
  int64_t shards = 0;
  int64_t bytes = 0;
  Settings settings;
  std::vector<Tensor> tensors;
};

/// Of one checkpoint, or of all in a run's folder, in the order in which they were saved. Not collective.
std::vector<CheckpointReport> inspect_checkpoints(const std::filesystem::path& path);

/// The tensors of a safetensors file; nothing if it is a file of another kind. A damaged one is an InputError.
std::optional<std::vector<std::string>> safetensors_names(const std::filesystem::path& path);

/// "Lockstep 0.1.0, LibTorch 2.11.0, Open MPI v4.1.4, HDF5 1.10.8, NCCL 2.28.9".
std::string library_versions();

}  // namespace lockstep

// What an earlier run was made with, read without its tensors. Every call is collective.

namespace lockstep {

struct SavedRun {
  /// As in OutputOptions. Only a checkpoint has the identity.
  Settings settings, identity, metadata;
};

/// Of a checkpoint, of the newest one in a run's folder, or of a file of weights. A run with no checkpoint is known by
/// its last weights. Nothing if `source` is none of these.
std::optional<SavedRun> read_saved_run(World& world, const std::filesystem::path& source);

/// The file with the weights that the run in `folder` ended with; nothing if it has not ended. Not collective.
std::optional<std::filesystem::path> final_weights(const std::filesystem::path& folder);

/// Of the names, shapes and values in what read_weights gives.
std::string digest_of_weights(World& world, const std::filesystem::path& source);

}  // namespace lockstep
