#pragma once

#include <optional>

#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/checkpoint/snapshot.h>
#include <lockstep/runtime/mpi.h>

namespace lockstep::detail {

/// Turns the ranks' snapshots into a checkpoint. It runs on a helper thread of each rank.
struct CheckpointWriter {
  MpiComm comm;
  CheckpointFolder folder;
  size_t shard_bytes = 0;
  std::optional<int64_t> keep;
  /// For each shard of constant tensors, by their names.
  std::map<std::vector<std::string>, std::string> digests_of_constants;

  /// Collective. If rank 0 cannot write, every rank throws its reason.
  void write(Snapshot& snapshot, std::optional<int64_t> spared_step);
};

}  // namespace lockstep::detail
