#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/io/record.h>
#include <lockstep/io/state.h>
#include <lockstep/io/update.h>
#include <lockstep/io/weights.h>
#include <lockstep/trainers/direction.h>
#include <lockstep/trainers/loss.h>
#include <lockstep/trainers/optimizer_options.h>

namespace lockstep {

/// What an update did. The same on every rank.
struct StepResult {
  /// False if it was skipped, for a non-finite value or because no micro-batch had any weight.
  bool applied = false;
  /// `loss` and its parts: weighted means over all micro-batches on all ranks.
  Scores losses;
  double weight = 0;
  /// As this update used it.
  double lr = 0;
  double loss_scale = 1;
  /// Before clipping.
  double grad_norm = 0;
};

struct ParameterInfo {
  std::string name;
  std::vector<int64_t> shape;
  int64_t elements = 0;
  bool trainable = false;
  double lr = 0;
  double weight_decay = 0;
};

/// A distributed optimizer: each rank keeps the state of, and updates, one slice of the parameters.
///
///     for (const MicroBatch& micro : update) optimizer.backward(loss_of(micro), micro.size(), micro);
///     optimizer.step();
class Optimizer final : public Stateful {
 public:
  /// Moves the weights to the world's device and gives all ranks rank 0's values. Collective.
  Optimizer(World& world, const Weights& weights, OptimizerOptions options = {});
  ~Optimizer() override;

  /// Adds a micro-batch's gradient, to this optimizer's parameters alone. It does not appear in their `grad()`.
  void backward(const Loss& loss, const MicroBatch& micro);
  void backward(const at::Tensor& loss, double weight, const MicroBatch& micro);
  /// Without a loader. It may be called any number of times before a step.
  void backward(const Loss& loss);
  void backward(const at::Tensor& loss, double weight = 1);

  /// Applies the weighted mean of all ranks' gradients. Every rank calls it, with or without micro-batches, and
  /// has the whole new weights when it returns. A parameter that nothing touched is left alone.
  StepResult step();

  /// Internal: has the steps keep these buffers in step in place of the optimizer's own, which must be among them.
  void keep_in_step(const NamedTensors& buffers);

  /// For the forward pass: `auto autocast = optimizer.autocast();`.
  [[nodiscard]] Autocast autocast() const;
  /// Tells a plateau schedule the result of an evaluation; other schedules ignore it. Collective.
  void observe(double value, Direction direction = Direction::lower_is_better);

  /// The rate of the next update.
  double lr() const;
  int64_t updates_applied() const;
  std::string backend() const;
  std::vector<ParameterInfo> parameters() const;

  bool has_average() const;
  /// The averaged weights, under all the names of the weights. Collective.
  TensorMap average();

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  friend StepResult descend(Optimizer& optimizer, const Update& update,
                            const std::function<Loss(const MicroBatch&)>& loss_of);

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Goes once over an update: the loss of each micro-batch under autocast, backward, and then the step.
///
/// If forward turns out to change a buffer, other than batch norm's, the ranks make that update again, and from then
/// on take their forward passes in turn. So the buffer ends as it would on one rank.
StepResult descend(Optimizer& optimizer, const Update& update, const std::function<Loss(const MicroBatch&)>& loss_of);

}  // namespace lockstep
