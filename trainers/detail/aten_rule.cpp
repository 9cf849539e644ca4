#include <tuple>

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>

#include <lockstep/trainers/detail/rule.h>

namespace lockstep::detail {
namespace {

using Tensors = std::vector<at::Tensor>;

// Segments with the same coefficients, which one launch can serve.
struct Launch {
  Coefficients with;
  Tensors weights, gradients, first, second;
};

at::Tensor own_slice(const RuleParts& parts, const at::Tensor& flat, const Bucket& bucket) {
  const int64_t length = bucket.length / parts.communicator.size();
  return flat.narrow(0, bucket.begin + (parts.communicator.rank() * length), length);
}

void normalised_step(const Launch& launch) {
  const auto& [with, weights, gradients, squares, velocities] = launch;
  const bool forgets = with.formula != Formula::adagrad;
  if (with.weight_decay != 0) at::_foreach_add_(gradients, weights, with.weight_decay);
  if (forgets) at::_foreach_mul_(squares, with.beta2);
  at::_foreach_addcmul_(squares, gradients, gradients, forgets ? 1 - with.beta2 : 1);
  const Tensors spreads = at::_foreach_sqrt(squares);
  at::_foreach_add_(spreads, with.eps);
  if (velocities.empty()) {
    at::_foreach_addcdiv_(weights, gradients, spreads, -with.lr);
    return;
  }
  at::_foreach_mul_(velocities, with.beta1);
  at::_foreach_addcdiv_(velocities, gradients, spreads, 1);
  at::_foreach_add_(weights, velocities, -with.lr);
}

void run(const Launch& launch) {
  const auto& [with, weights, gradients, first, second] = launch;
  // The fused operators could scale too, but only by an fp32 number.
  at::_foreach_mul_(gradients, with.gradient_scale);
  if (with.formula == Formula::adamw || with.formula == Formula::adam) {
    const Tensors steps(weights.size(), at::full({}, with.step, weights.front().options().dtype(at::kFloat)));
    if (with.formula == Formula::adamw) {
      at::_fused_adamw_(weights, gradients, first, second, {}, steps, with.lr, with.beta1, with.beta2,
                        with.weight_decay, with.eps, /*amsgrad=*/false, /*maximize=*/false);
    } else {
      at::_fused_adam_(weights, gradients, first, second, {}, steps, with.lr, with.beta1, with.beta2, with.weight_decay,
                       with.eps, /*amsgrad=*/false, /*maximize=*/false);
    }
  } else if (with.formula == Formula::sgd || with.formula == Formula::sgd_momentum ||
             with.formula == Formula::sgd_nesterov) {
    at::_fused_sgd_(weights, gradients, first, with.weight_decay, with.beta1, with.lr, /*dampening=*/0,
                    with.formula == Formula::sgd_nesterov, /*maximize=*/false, /*is_first_step=*/false);
  } else {
    normalised_step(launch);
  }
}

class AtenRule final : public ShardedRule {
 public:
  using ShardedRule::ShardedRule;

  at::Tensor sum_of_squares() const override { return sum_of_own_squares(parts_); }

 private:
  void apply_to(size_t index, const UpdatePlan& plan) override {
    const Bucket& bucket = parts_.weights.layout().buckets[index];
    std::map<std::tuple<double, double, int64_t>, Launch> launches;
    for (const Segment& segment : bucket.mine) {
      const std::optional<Coefficients>& with = plan.parameters[segment.parameter];
      if (!with) continue;
      Launch& launch = launches[{with->lr, with->weight_decay, with->step}];
      launch.with = *with;
      launch.weights.push_back(parts_.weights.values().narrow(0, segment.in_flat, segment.length));
      launch.gradients.push_back(parts_.gradients.narrow(0, segment.in_flat, segment.length));
      for (size_t i = 0; i < moments_.size(); ++i) {
        (i == 0 ? launch.first : launch.second).push_back(moments_[i].narrow(0, segment.in_shard, segment.length));
      }
    }
    for (const auto& [key, launch] : launches) run(launch);
    blend_own_slices(parts_, bucket, plan);
  }
};

}  // namespace

// The gaps between parameters hold zeros, so whole slices will do.
at::Tensor sum_of_own_squares(const RuleParts& parts) {
  Tensors slices;
  for (const Bucket& bucket : parts.weights.layout().buckets)
    slices.push_back(own_slice(parts, parts.gradients, bucket));
  if (slices.empty()) return at::zeros({}, parts.gradients.options());
  return at::stack(at::_foreach_norm(slices)).to(at::kDouble).square().sum();
}

void blend_own_slices(const RuleParts& parts, const Bucket& bucket, const UpdatePlan& plan) {
  if (!plan.average.defined()) return;
  const at::Tensor weights = own_slice(parts, parts.weights.values(), bucket);
  const at::Tensor average = plan.average.narrow(0, bucket.begin / parts.communicator.size(), weights.numel());
  plan.average_decay == 0 ? average.copy_(weights) : average.lerp_(weights, 1 - plan.average_decay);
}

std::unique_ptr<Rule> make_aten_rule(RuleParts parts, Formula formula) {
  return std::make_unique<AtenRule>(std::move(parts), formula);
}

}  // namespace lockstep::detail
