#pragma once

#include <lockstep/cli/setup/memory_estimate.h>

namespace lockstep::cli {

struct SizedModel {
  ModelSize size;
  /// What decides its size.
  std::string description;
  bool can_be_sharded = false;
  bool has_length = false;
  /// The flag that has it run its blocks again in backward, if there is one to add.
  std::string recompute_flag;
};

JobShape job_shape(const World& world, const TrainerOptions& options);

/// Refuses a job that cannot fit in memory, and names the flags with which it would.
void require_room_to_train(const World& world, const SizedModel& model, const JobShape& job);

}  // namespace lockstep::cli
