#pragma once

#include <functional>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/update.h>
#include <lockstep/io/weights.h>
#include <lockstep/trainers/buffers/running_statistics.h>
#include <lockstep/trainers/loss.h>

namespace lockstep::detail {

/// Keeps the buffers the same on all ranks, with every rank's samples counting.
class BufferSync {
 public:
  BufferSync(World& world, Communicator& communicator, const NamedTensors& buffers);

  bool empty() const { return buffers_.empty(); }

  /// Merges batch norm's running statistics, and gives every rank rank 0's buffers. Collective.
  void broadcast();
  /// The same, but throws if that loses what this rank's passes wrote.
  void broadcast_without_loss();

  /// Runs the forward passes of all ranks one after another, each on the buffers that the one before left, as a single
  /// rank would. The backward passes still run side by side. Collective.
  void run_in_turn(const Update& update, const std::function<Loss(const MicroBatch&)>& forward,
                   const std::function<void(const Loss&, const MicroBatch&)>& backward);

  /// The name of one that differs from what was last remembered in a way that cannot be merged, or nothing.
  std::string first_changed() const;
  /// Whether batch norm has run since the last broadcast.
  bool has_statistics_to_merge() const;
  /// Notes the buffers' values as good ones.
  void remember();
  /// Puts back the values that were last remembered.
  void restore();
  /// After a non-finite pass: puts back the last good values of buffers that it has spoilt.
  void undo_damage();
  /// For when the buffers have been loaded.
  void start_afresh();

 private:
  World& world_;
  Communicator& communicator_;
  RunningStatistics statistics_;
  std::vector<at::Tensor> buffers_;
  std::vector<std::string> names_;
  at::Tensor packed_;
  std::vector<at::Tensor> places_;
};

}  // namespace lockstep::detail
