#include <cstdlib>

#include <lockstep/trainers/optim/update_rule.h>

namespace lockstep::detail {
namespace {

// As PyTorch calls them, in the order of UpdateArrays::first and UpdateArrays::second.
std::vector<std::string> moments_of(Formula formula) {
  switch (formula) {
    case Formula::adamw:
    case Formula::adam:
      return {"exp_avg", "exp_avg_sq"};
    case Formula::sgd_momentum:
    case Formula::sgd_nesterov:
      return {"momentum_buffer"};
    case Formula::adagrad:
      return {"sum"};
    case Formula::rmsprop:
      return {"square_avg"};
    case Formula::rmsprop_momentum:
      return {"square_avg", "momentum_buffer"};
    default:
      return {};
  }
}

}  // namespace

Coefficients constant_coefficients(const OptimizerOptions& options) {
  const bool has_momentum = options.momentum != 0;
  Coefficients with{.beta1 = options.momentum, .eps = options.eps.value_or(1e-8)};
  if (options.algorithm == Algorithm::sgd) {
    with.formula = has_momentum ? Formula::sgd_momentum : Formula::sgd;
    if (options.nesterov) with.formula = Formula::sgd_nesterov;
  } else if (options.algorithm == Algorithm::adagrad) {
    with.formula = Formula::adagrad;
    with.eps = options.eps.value_or(1e-10);
  } else if (options.algorithm == Algorithm::rmsprop) {
    with.formula = has_momentum ? Formula::rmsprop_momentum : Formula::rmsprop;
    with.beta2 = options.beta2.value_or(0.99);
  } else {
    with.formula = options.algorithm == Algorithm::adamw ? Formula::adamw : Formula::adam;
    with.beta1 = options.beta1.value_or(0.9);
    with.beta2 = options.beta2.value_or(0.999);
  }
  return with;
}

std::unique_ptr<UpdateRule> make_update_rule(const UpdateOperands& parts, const OptimizerOptions& options,
                                             bool for_gpu) {
  if (options.torch_optimizer) return make_torch_update_rule(parts, options);
  return (for_gpu ? make_aten_update_rule : make_cpu_update_rule)(parts, constant_coefficients(options).formula);
}

ShardedUpdateRule::ShardedUpdateRule(UpdateOperands parts, Formula formula)
    : parts_(std::move(parts)), moment_names_(moments_of(formula)) {
  while (moments_.size() < moment_names_.size()) moments_.push_back(parts_.weights.make_shard());
  for (const Bucket& bucket : parts_.weights.layout().buckets) {
    bucket_views_.push_back(parts_.weights.values().narrow(0, bucket.begin, bucket.length));
  }
}

void ShardedUpdateRule::start_sharing(size_t bucket) const {
  if (parts_.weights.layout().ranks > 1) parts_.communicator.start_all_gather(bucket_views_[bucket]);
}

void ShardedUpdateRule::save(StateWriter& state) const {
  state.put("moments", join(moment_names_));
  for (size_t i = 0; i < moments_.size(); ++i) parts_.weights.save_shard(state.section(moment_names_[i]), moments_[i]);
}

void ShardedUpdateRule::load(StateReader& state) {
  state.expect("moments", join(moment_names_), "the optimizer's state");
  for (size_t i = 0; i < moments_.size(); ++i) parts_.weights.load_shard(state.section(moment_names_[i]), moments_[i]);
}

}  // namespace lockstep::detail
