#include <lockstep/trainers/detail/rule.h>

namespace lockstep::detail {
namespace {

// As PyTorch calls them, in the order of Strands::first and Strands::second.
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

ShardedRule::ShardedRule(RuleParts parts, Formula formula)
    : parts_(std::move(parts)), moment_names_(moments_of(formula)) {
  while (moments_.size() < moment_names_.size()) moments_.push_back(parts_.weights.make_shard());
  for (const Bucket& bucket : parts_.weights.layout().buckets) {
    stretches_.push_back(parts_.weights.values().narrow(0, bucket.begin, bucket.length));
  }
}

// Each bucket's all-gather travels while the next bucket is updated.
void ShardedRule::apply(const UpdatePlan& plan) {
  for (size_t bucket = 0; bucket < stretches_.size(); ++bucket) {
    apply_to(bucket, plan);
    parts_.communicator.start_all_gather(stretches_[bucket]);
  }
  parts_.communicator.finish_started();
}

void ShardedRule::save(StateWriter& state) const {
  state.put("moments", join(moment_names_));
  for (size_t i = 0; i < moments_.size(); ++i) parts_.weights.save_shard(state.section(moment_names_[i]), moments_[i]);
}

void ShardedRule::load(StateReader& state) {
  state.expect("moments", join(moment_names_), "the optimizer's state");
  for (size_t i = 0; i < moments_.size(); ++i) parts_.weights.load_shard(state.section(moment_names_[i]), moments_[i]);
}

}  // namespace lockstep::detail
