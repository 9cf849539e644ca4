#pragma once

#include <memory>

#include <lockstep/trainers/task.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep {

namespace detail {
struct TrainerState;
}

using DataPointer = std::shared_ptr<const Dataset>;

/// Owns the epochs, evaluation, early stopping, checkpoints and logs of a task. Every call is collective, and any
/// may be used alone. Those that return a History give all that this run has logged, the same on every rank.
class Trainer {
 public:
  /// Moves the task's modules to the world's device and precision, and gives all ranks rank 0's weights.
  Trainer(World& world, Task& task, TrainerOptions options = {});
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// Trains, or resumes. The modules end with the best weights if there is validation data, and those are tested if
  /// there is test data. Throws Interrupted if it had to save and leave.
  const History& fit(const DataPointer& train, const DataPointer& valid = nullptr, const DataPointer& test = nullptr);
  const History& evaluate(const DataPointer& data);
  const History& test(const DataPointer& data);
  /// The predictions in data-set order, on every rank.
  at::Tensor predict(const DataPointer& data);

  /// The validation that picked the best weights.
  const std::optional<Record>& best() const;
  /// Known once something has been written.
  const std::filesystem::path& output() const;

 private:
  std::unique_ptr<detail::TrainerState> state_;
};

}  // namespace lockstep
