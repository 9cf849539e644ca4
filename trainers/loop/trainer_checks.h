#pragma once

#include <algorithm>

#include <lockstep/trainers/task.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::detail {

template <class Test>
bool any_optimizer(const TrainerOptions& options, Test test) {
  if (options.optimizers.empty()) return test(options.optimizer);
  return std::ranges::any_of(options.optimizers, [&](const auto& entry) { return test(entry.second); });
}

void validate(const TrainerOptions& options);
/// The further checks that depend on whether `fit` has validation data.
void validate_for_fit(const TrainerOptions& options, bool has_validation);
/// With synced batch norm, a global batch must be one round of micro-batches.
void require_synced_update(const LoaderOptions& options, int ranks);

Direction monitored_direction(const TrainerOptions& options);

/// Throws an InputError that names whatever does not go with sharded weights.
void require_shardable(const TrainerOptions& options, const Task& task);

}  // namespace lockstep::detail
