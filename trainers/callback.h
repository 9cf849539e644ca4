#pragma once

#include <lockstep/io/record.h>
#include <lockstep/io/state.h>
#include <lockstep/io/update.h>

namespace lockstep {

enum class Stage : uint8_t { train, valid, test, predict };

/// Where a Trainer stands when it calls a hook.
struct Event {
  Stage stage = Stage::train;
  int64_t step = 0;   ///< Updates done.
  int64_t epoch = 0;  ///< Of training, counted from 1.
  /// After a training step or a whole evaluation: what is about to be logged and monitored. Hooks may add to it.
  Scores scores;
  /// In the steps of an evaluation.
  const MicroBatch* micro = nullptr;
};

/// Hooks into a Trainer. An epoch is a pass over any stage's data. Every rank calls the epoch hooks, and the step
/// hooks of each training update; an evaluation's step hooks are called for that rank's own batches.
///
/// State that `save` and `load` cover is part of each checkpoint. To stop training, raise Flag::stop on any rank.
class Callback : public Stateful {
 public:
  virtual void before_epoch(Event& /*event*/) {}
  virtual void after_epoch(Event& /*event*/) {}
  virtual void before_step(Event& /*event*/) {}
  virtual void after_step(Event& /*event*/) {}
};

}  // namespace lockstep
