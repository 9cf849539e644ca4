#pragma once

// What an earlier run was made with, read without its tensors. Every call is collective.

#include <filesystem>
#include <optional>

#include <lockstep/io/record.h>
#include <lockstep/runtime/world.h>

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
