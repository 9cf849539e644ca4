#include <cmath>

#include <lockstep/trainers/gradients/grad_scaler.h>

namespace lockstep::detail {

GradScaler::GradScaler(const OptimizerOptions& options) : dynamic_(options.loss_scale) {
  if (!dynamic_ && options.precision == Precision::fp16) dynamic_ = LossScaleOptions{};
  if (dynamic_) scale_ = dynamic_->initial;
}

double GradScaler::factor(double weight, int64_t update_samples) const {
  const double nominal = std::exp2(std::ceil(std::log2(weight_per_sample_ * static_cast<double>(update_samples))));
  return scale_ * weight / nominal;
}

void GradScaler::learn(double update_weight, double update_samples) {
  if (update_weight > 0) weight_per_sample_ = update_weight / update_samples;
}

bool GradScaler::back_off() {
  constexpr double least = 0x1p-14;
  good_updates_ = 0;
  if (!dynamic_ || scale_ <= least) return false;
  scale_ *= dynamic_->backoff;
  return true;
}

void GradScaler::count_good_update() {
  constexpr double most = 0x1p60;
  if (!dynamic_ || ++good_updates_ < dynamic_->interval) return;
  good_updates_ = 0;
  if (scale_ < most) scale_ *= dynamic_->growth;
}

void GradScaler::save(StateWriter& state) const {
  state.put("kind", dynamic_ ? "dynamic" : "");
  state.put("scale", scale_);
  state.put("good_updates", good_updates_);
  state.put("weight_per_sample", weight_per_sample_);
}

void GradScaler::load(StateReader& state) {
  state.expect("kind", dynamic_ ? "dynamic" : "", "the loss scale");
  scale_ = state.number("scale");
  good_updates_ = state.integer("good_updates");
  weight_per_sample_ = state.number("weight_per_sample");
}

}  // namespace lockstep::detail
