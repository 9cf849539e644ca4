#pragma once

#include <lockstep/runtime/deadline.h>
#include <lockstep/trainers/all_gather.h>
#include <lockstep/trainers/buffers/buffer_sync.h>
#include <lockstep/trainers/loop/early_stopping.h>
#include <lockstep/trainers/loop/trainer_state.h>
#include <lockstep/trainers/reporting/progress.h>
#include <lockstep/trainers/reporting/restart_log.h>
#include <lockstep/trainers/reporting/step_timer.h>
#include <lockstep/trainers/sync_batch_norm.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// The training loop of one call of Trainer::fit.
class Fit final : public Stateful {
 public:
  /// Checks all options and sets up the optimizers, without touching the output folder.
  Fit(TrainerState& trainer, const DataPointer& train, const DataPointer& valid);

  /// Restores a checkpoint, if the options call for it. `checkpointer` is null for a run with no folder.
  void resume(Checkpointer* checkpointer);
  /// Trains to the end, and leaves the modules with the weights to test. Or saves, and throws Interrupted.
  void run();

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  /// The time since something was last done by the clock, on rank 0.
  struct Timer {
    double since = 0;
    Flag flag;
  };

  /// A validation that is given up for a signal is owed, and made after the resume.
  enum class Interruptible : uint8_t { no, yes };

  void add_optimizer(const std::string& name, const Weights& weights, OptimizerOptions options);
  int64_t last_step() const;
  bool over() const;
  bool on_schedule(const Every& every) const;
  bool due(const Every& every, Timer& timer) const;

  void begin();
  void update();
  void log_update();
  void validate(Interruptible interruptible);
  std::optional<double> seconds_between_saves() const;
  void ask_for_checkpoint_by_the_clock();
  void checkpoint(Interim interim = Interim::no);
  Settings settings_to_record() const;
  void finish();
  [[noreturn]] void leave();
  void report(const std::string& status);
  TensorMap averaged_weights();

  TrainerState& trainer_;
  World& world_;
  const TrainerOptions& options_;
  DataPointer valid_;
  std::string valid_fingerprint_;

  std::optional<Deadline> deadline_;
  double unmeasured_save_seconds_ = 0;
  std::optional<SyncBatchNorm> sync_batch_norm_;
  std::optional<RowGathering> row_gathering_;
  Loader loader_;
  Optimizers optimizers_;
  std::set<std::string> constant_weights_;
  // With several optimizers, buffers also change after their own optimizer's step, or have none.
  std::optional<Communicator> buffer_communicator_;
  std::optional<BufferSync> buffers_;
  EarlyStopping early_stopping_;
  Checkpointer* checkpointer_ = nullptr;
  std::optional<Progress> progress_;
  std::optional<RestartLog> restart_log_;
  double last_pause_ = 0;  // For which the last save held training up.
  StepTimer step_timer_{world_.device()};
  Timer evaluation_timer_{.flag = Flag::evaluate};
  Timer checkpoint_timer_{.flag = Flag::save};
  std::optional<int64_t> resumed_from_;
  bool unsaved_ = true;
  bool syncs_unasked_ = false;
  double started_ = 0;
  bool save_asked_ = false;  // On rank 0.
  std::optional<int64_t> last_saved_;
  std::optional<int64_t> saved_before_;
  std::optional<double> longest_validation_;

  // Part of a checkpoint.
  Record last_update_;
  int64_t evaluated_at_ = -1;
  int64_t skipped_ = 0;
  bool evaluation_owed_ = false;
  bool stop_requested_ = false;
  bool stop_on_its_way_ = false;
};

}  // namespace lockstep::detail
