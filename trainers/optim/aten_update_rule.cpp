#include <tuple>

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <lockstep/trainers/optim/update_rule.h>

namespace lockstep::detail {
namespace {

using Tensors = std::vector<at::Tensor>;

// Segments with the same coefficients, which one launch can serve.
struct Launch {
  Coefficients with;
  Tensors weights, gradients, first, second;
};

// This rank's slices of a flat buffer, as the rows of a view; and of a second, if the last bucket is shorter.
Tensors own_slices(const UpdateOperands& parts, const at::Tensor& flat) {
  const int64_t ranks = parts.weights.layout().ranks;
  const std::vector<Bucket>& buckets = parts.weights.layout().buckets;
  if (ranks == 1 || buckets.empty()) return {flat};
  const int64_t length = buckets.front().length;
  const int64_t even = flat.numel() / length * length;
  Tensors views{flat.narrow(0, 0, even).view({-1, ranks, length / ranks}).select(1, parts.communicator.rank())};
  if (even < flat.numel()) views.push_back(flat.slice(0, even).view({ranks, -1}).select(0, parts.communicator.rank()));
  return views;
}

bool is_fused(Formula formula) {
  return formula != Formula::adagrad && formula != Formula::rmsprop && formula != Formula::rmsprop_momentum;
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

// The fused Adam takes its step count on the device. A view into a table of counts costs no launch.
class StepCounts {
 public:
  at::Tensor of(int64_t step, c10::Device device) {
    constexpr int64_t page = 1024;
    const int64_t first = step / page * page;
    if (pages_.size() > 64) pages_.clear();
    at::Tensor& counts = pages_[first];
    if (!counts.defined()) counts = at::arange(first, first + page, at::TensorOptions(at::kFloat).device(device));
    return counts[step - first];
  }

 private:
  std::map<int64_t, at::Tensor> pages_;
};

void run(const Launch& launch, StepCounts& counts, const std::optional<ClipDecision>& decision) {
  const auto& [with, weights, gradients, first, second] = launch;
  // The fused operators divide on the way, but only by an fp32 number.
  std::optional<at::Tensor> divisor;
  std::optional<at::Tensor> skip = decision ? std::optional(decision->skip) : std::nullopt;
  if (!decision) {
    at::_foreach_mul_(gradients, with.gradient_scale);
  } else if (decision->divisor.scalar_type() == at::kFloat) {
    divisor = decision->divisor;
  } else {
    at::_foreach_div_(gradients, decision->divisor.masked_fill(decision->skip.ne(0), 1));
  }

  if (with.formula == Formula::adamw || with.formula == Formula::adam) {
    const Tensors steps(weights.size(), counts.of(with.step, weights.front().device()));
    if (with.formula == Formula::adamw) {
      at::_fused_adamw_(weights, gradients, first, second, {}, steps, with.lr, with.beta1, with.beta2,
                        with.weight_decay, with.eps, /*amsgrad=*/false, /*maximize=*/false, divisor, skip);
    } else {
      at::_fused_adam_(weights, gradients, first, second, {}, steps, with.lr, with.beta1, with.beta2, with.weight_decay,
                       with.eps, /*amsgrad=*/false, /*maximize=*/false, divisor, skip);
    }
  } else if (is_fused(with.formula)) {
    at::_fused_sgd_(weights, gradients, first, with.weight_decay, with.beta1, with.lr, /*dampening=*/0,
                    with.formula == Formula::sgd_nesterov, /*maximize=*/false, /*is_first_step=*/false, divisor, skip);
  } else {
    normalised_step(launch);
  }
}

class AtenUpdateRule final : public ShardedUpdateRule {
 public:
  AtenUpdateRule(UpdateOperands parts, Formula formula)
      : ShardedUpdateRule(std::move(parts), formula), formula_(formula) {}

  at::Tensor sum_of_squares() const override { return norm_of_own_slices(parts_).to(at::kDouble).square(); }
  bool clips_on_device() const override { return is_fused(formula_); }

  void apply(const UpdatePlan& plan) override {
    std::map<Kind, Launch> launches;
    for (const Segment& range : joined_segments(plan)) {
      Launch& launch = launches[kind_of(plan, range)];
      launch.with = *plan.parameters[range.parameter];
      launch.weights.push_back(parts_.weights.values().narrow(0, range.in_flat, range.length));
      launch.gradients.push_back(parts_.gradients.narrow(0, range.in_flat, range.length));
      for (size_t i = 0; i < moments_.size(); ++i)
        (i == 0 ? launch.first : launch.second).push_back(moments_[i].narrow(0, range.in_shard, range.length));
    }
    for (const auto& [kind, launch] : launches) run(launch, step_counts_, plan.decision);
    blend_own_slices(parts_, plan);
    for (size_t bucket = 0; bucket < parts_.weights.layout().buckets.size(); ++bucket) start_sharing(bucket);
    parts_.communicator.finish_started();
  }

 private:
  using Kind = std::tuple<double, double, int64_t>;

  static Kind kind_of(const UpdatePlan& plan, const Segment& segment) {
    const Coefficients& with = *plan.parameters[segment.parameter];
    return {with.lr, with.weight_decay, with.step};
  }

  // Neighbours of one kind become one. The gaps between them hold zeros, which every formula leaves so.
  std::vector<Segment> joined_segments(const UpdatePlan& plan) const {
    std::vector<Segment> joined;
    bool open = false;
    for (const Bucket& bucket : parts_.weights.layout().buckets) {
      for (const Segment& segment : bucket.mine) {
        if (!plan.parameters[segment.parameter]) {
          open = false;
        } else if (std::exchange(open, true) && kind_of(plan, joined.back()) == kind_of(plan, segment) &&
                   segment.in_flat - joined.back().in_flat == segment.in_shard - joined.back().in_shard) {
          joined.back().length = segment.in_flat + segment.length - joined.back().in_flat;
        } else {
          joined.push_back(segment);
        }
      }
    }
    return joined;
  }

  Formula formula_;
  StepCounts step_counts_;
};

}  // namespace

// The gaps between parameters hold zeros, so whole slices will do.
at::Tensor norm_of_own_slices(const UpdateOperands& parts) {
  const Tensors slices = own_slices(parts, parts.gradients);
  const at::Tensor norm = at::linalg_vector_norm(slices.front());
  return slices.size() == 1 ? norm : norm.hypot(at::linalg_vector_norm(slices.back()));
}

void blend_own_slices(const UpdateOperands& parts, const UpdatePlan& plan) {
  if (!plan.average.defined()) return;
  int64_t done = 0;
  for (const at::Tensor& weights : own_slices(parts, parts.weights.values())) {
    const at::Tensor average = plan.average.narrow(0, done, weights.numel()).view(weights.sizes());
    plan.average_decay == 0 ? average.copy_(weights) : average.lerp_(weights, 1 - plan.average_decay);
    done += weights.numel();
  }
}

std::unique_ptr<UpdateRule> make_aten_update_rule(UpdateOperands parts, Formula formula) {
  return std::make_unique<AtenUpdateRule>(std::move(parts), formula);
}

}  // namespace lockstep::detail
