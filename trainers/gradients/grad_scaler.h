#pragma once

#include <lockstep/io/state.h>
#include <lockstep/trainers/optimizer_options.h>

namespace lockstep::detail {

/// What a loss is multiplied by before backward, so that gradients stay within the range of fp16.
///
/// It is the dynamic scale, times the micro-batch's weight over a nominal weight of the whole update. The true total
/// is known only afterwards, so the nominal one goes by the weight for each sample in the last update. It is a power
/// of two, and so changes no bits.
class GradScaler final : public Stateful {
 public:
  explicit GradScaler(const OptimizerOptions& options);

  double scale() const { return scale_; }
  double factor(double weight, int64_t update_samples) const;
  void learn(double update_weight, double update_samples);

  /// Lowers the scale and returns true, if the scale may have caused the overflow.
  bool back_off();
  void count_good_update();

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  std::optional<LossScaleOptions> dynamic_;
  double scale_ = 1;
  int64_t good_updates_ = 0;
  double weight_per_sample_ = 1;
};

}  // namespace lockstep::detail
