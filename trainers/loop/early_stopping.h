#pragma once

#include <lockstep/io/weights.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::detail {

/// Follows the monitored score, and keeps the best weights.
class EarlyStopping final : public Stateful {
 public:
  EarlyStopping(World& world, const Weights& model, MonitorOptions options, Direction direction)
      : world_(world), model_(model), options_(std::move(options)), direction_(direction) {}

  /// Rank 0 judges a validation and broadcasts the verdict; if it is the best, all ranks copy `weights`.
  /// Returns the monitored value. A NaN is never the best.
  double judge(const Record& validation, const Weights& weights);

  bool out_of_patience() const { return options_.patience && since_best_ >= *options_.patience; }
  const std::optional<Record>& best() const { return best_; }
  /// On the CPU, and sharded if the model's are.
  const TensorMap& best_weights() const { return best_weights_; }

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  World& world_;
  const Weights& model_;
  MonitorOptions options_;
  Direction direction_;
  std::optional<Record> best_;
  double best_value_ = 0;
  TensorMap best_weights_;
  int64_t since_best_ = 0;
};

}  // namespace lockstep::detail
