#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include <lockstep/io/detail/manifest.h>
#include <lockstep/io/state.h>
#include <lockstep/runtime/world.h>

namespace lockstep::detail {

/// One rank's copy of its share of a checkpoint, which training may go on from.
struct Snapshot {
  int rank = 0;
  int ranks = 1;
  Manifest manifest;  ///< Complete on rank 0, but for the shards.
  std::map<std::string, std::vector<Piece>> pieces;
};

/// A verified checkpoint, whose manifest every rank has.
struct OpenCheckpoint {
  World& world;
  std::filesystem::path path;
  Manifest manifest;
  std::vector<std::function<void()>> afterwards;
};

}  // namespace lockstep::detail
