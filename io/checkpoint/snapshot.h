#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include <lockstep/io/checkpoint/manifest.h>
#include <lockstep/io/state.h>
#include <lockstep/runtime/streams.h>
#include <lockstep/runtime/world.h>

namespace lockstep::detail {

/// One rank's copy of its share of a checkpoint, which training may go on from.
struct Snapshot {
  int rank = 0;
  int ranks = 1;
  Manifest manifest;  ///< Complete on rank 0, but for the shards.
  std::map<std::string, std::vector<Piece>> pieces;
  /// Tensors that never change. Their pieces are no copies, and lie wherever the tensors do.
  std::set<std::string> constants;
  /// Nor are those of other sharded or replicated tensors, as training waits for the save.
  bool blocks = false;
  /// The last snapshot's, to copy into: faulting in fresh memory takes several times as long as the copy.
  std::map<std::string, std::vector<Piece>> used_pieces;

  /// Tensors on this device go to pinned memory, with no wait. While it has spare bytes, they are first copied within
  /// it, so that training goes on while they cross to the host.
  c10::Device device = c10::kCPU;
  int64_t spare_device_bytes = 0;
  struct Staged {
    at::Tensor on_device;
    at::Tensor on_host;
  };
  std::vector<Staged> staged;
  std::optional<StreamPoint> on_host;

  /// Once all is put.
  void start_copies();
  /// Before the pieces are read.
  void finish_copies();
};

/// A verified checkpoint, whose manifest every rank has.
struct OpenCheckpoint {
  World& world;
  std::filesystem::path path;
  Manifest manifest;
  std::vector<std::function<void()>> afterwards;
};

}  // namespace lockstep::detail
