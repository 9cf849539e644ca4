#pragma once

#include <lockstep/models/model.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::cli {

/// All that decides how much memory a rank needs on its device.
struct JobShape {
  JobShape(const TrainerOptions& options, int all_ranks, int on_a_node);

  int ranks;
  int ranks_per_node;
  bool on_gpu = false;
  bool validates = false;
  Sharding sharding;
  Precision precision;
  int64_t batch;
  /// Values of the optimizer and of the average, for each parameter.
  double states = 0;
  bool saves;
  bool freezes;
  std::optional<int64_t> block_bytes;
};

/// In bytes, for one rank. What a node's ranks share is divided among them.
struct MemoryEstimate {
  MemoryEstimate(const ModelSize& model, const JobShape& job);

  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  /// The best weights, and a checkpoint's snapshot.
  double copies = 0;
  double activations = 0;
  /// Libraries, and the process's own.
  double program = 0;

  double of_training() const { return weights + gradients + optimizer + copies + activations; }
  std::string describe() const;
};

const char* name_of(Sharding sharding);

}  // namespace lockstep::cli
