#pragma once

#include <lockstep/io/checkpointer.h>
#include <lockstep/trainers/dispatch/gemm_override.h>
#include <lockstep/trainers/reporting/reporter.h>
#include <lockstep/trainers/sharding/sharded_weights.h>
#include <lockstep/trainers/task.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::detail {

enum class Moment : uint8_t { before, after };

/// What lasts from one of a Trainer's calls to the next.
struct TrainerState {
  TrainerState(World& in_world, Task& of_task, TrainerOptions chosen)
      : world(in_world),
        task(of_task),
        options(std::move(chosen)),
        weights(task.weights()),
        reporter(world, options.output, weights, options.sharding) {}

  World& world;
  Task& task;
  TrainerOptions options;
  Weights weights;
  Reporter reporter;
  std::optional<ShardedWeights> sharded;
  /// It also holds the lock on the output folder.
  std::optional<Checkpointer> checkpointer;
  /// So that predicting alone gives the bits that a test after training gave.
  OperatorOverride gemm = override_gemm();
  int64_t step = 0;
  int64_t epoch = 0;
  /// Training's micro-batch, once a resume has had its say.
  std::optional<int64_t> batch_size;

  /// Makes and locks the output folder, and changes nothing in it. Returns null for a run with no folder.
  Checkpointer* lock_folder() {
    if (!reporter.writes()) return nullptr;
    const OutputOptions& output = options.output;
    checkpointer.emplace(world, CheckpointOptions{.folder = reporter.choose_folder(),
                                                  .keep = output.keep,
                                                  .shard_bytes = output.shard_bytes,
                                                  .blocking = sharded.has_value()});
    reporter.take_over_folder();
    return &*checkpointer;
  }

  Event event(Stage stage) const { return {.stage = stage, .step = step, .epoch = epoch}; }

  /// So that hooks which all ranks call draw the same numbers on all, whatever micro-batches each had.
  void seed_hooks(Stage stage, Moment moment) const {
    world.seed(derive_seed(options.loader.seed, Stream::pass,
                           {step, static_cast<int64_t>(stage), static_cast<int64_t>(moment)}));
  }

  void call(void (Callback::*hook)(Event&), Event& event) const {
    (task.*hook)(event);
    for (const auto& callback : options.callbacks) ((*callback).*hook)(event);
  }
};

}  // namespace lockstep::detail
