#include <array>
#include <cmath>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/optim/lr_schedule.h>
#include <lockstep/trainers/optim/optimizer_checks.h>

namespace lockstep::detail {
namespace {

void require_at_least(double least, std::optional<double> value, const std::string& flag) {
  if (value && (!std::isfinite(*value) || *value < least)) {
    throw InputError(flag, " must be at least ", least, ", but is ", *value, ".");
  }
}

void require_fraction(std::optional<double> value, const std::string& flag) {
  if (value && (!std::isfinite(*value) || *value < 0 || *value >= 1))
    throw InputError(flag, " must be from 0 to below 1, but is ", *value, ".");
}

void refuse_idle_settings(const OptimizerOptions& options) {
  const auto refuse_if = [&](bool idle, const std::string& flag) {
    if (!idle) return;
    throw InputError(flag, " has no effect on ",
                     options.torch_optimizer ? "a LibTorch optimizer" : name_of(options.algorithm),
                     ". Drop it, or choose another ", option("optimizer"), ".");
  };
  const auto is = [&](Algorithm algorithm) { return !options.torch_optimizer && options.algorithm == algorithm; };
  const bool is_adam = is(Algorithm::adam) || is(Algorithm::adamw);
  refuse_if(options.momentum != 0 && !is(Algorithm::sgd) && !is(Algorithm::rmsprop), option("momentum"));
  refuse_if(options.nesterov && !is(Algorithm::sgd), option("nesterov"));
  refuse_if(options.beta1 && !is_adam, option("beta1"));
  refuse_if(options.beta2 && !is_adam && !is(Algorithm::rmsprop), option("beta2"));
  refuse_if(options.eps && (is(Algorithm::sgd) || options.torch_optimizer), option("eps"));
  refuse_if(options.torch_optimizer && options.weight_decay != 0, option("weight-decay"));
  refuse_if(options.torch_optimizer && !options.groups.empty(), option("group"));
  refuse_if(options.torch_optimizer && options.share_weights, "share_weights");
  if (options.nesterov && options.momentum == 0)
    throw InputError(option("nesterov"), " needs a ", option("momentum"), " above 0.");
}

}  // namespace

const char* name_of(Algorithm algorithm) {
  constexpr std::array<const char*, 5> names{"adamw", "adam", "sgd", "adagrad", "rmsprop"};
  return names.at(static_cast<size_t>(algorithm));
}

void validate(const OptimizerOptions& options) {
  if (options.wire == Wire::bf16 && options.reproducible) {
    throw InputError(option("reproducible"), " cannot cover ", option("wire", "bf16"),
                     ", which rounds each node's sum. Drop one of them.");
  }
  require_at_least(0, options.lr, option("lr"));
  require_at_least(0, options.weight_decay, option("weight-decay"));
  require_at_least(0, options.momentum, option("momentum"));
  require_at_least(0, options.clip, option("clip"));
  require_at_least(1e-30, options.eps, option("eps"));
  require_at_least(1, static_cast<double>(options.bucket_bytes.value_or(1)), option("bucket-size"));
  require_fraction(options.beta1, option("beta1"));
  require_fraction(options.beta2, option("beta2"));
  for (const ParameterGroup& group : options.groups) {
    require_at_least(0, group.lr, "a group's lr");
    require_at_least(0, group.weight_decay, "a group's weight-decay");
  }
  if (options.ema) {
    require_fraction(options.ema->decay, option("ema-decay"));
    require_at_least(0, static_cast<double>(options.ema->after), option("ema-after"));
    require_at_least(1, static_cast<double>(options.ema->every), option("ema-every"));
  }
  if (options.loss_scale) {
    require_at_least(1e-30, options.loss_scale->initial, option("loss-scale"));
    require_at_least(1, options.loss_scale->growth, option("loss-scale-growth"));
    require_at_least(1e-30, options.loss_scale->backoff, option("loss-scale-backoff"));
    require_fraction(options.loss_scale->backoff, option("loss-scale-backoff"));
    require_at_least(1, static_cast<double>(options.loss_scale->interval), option("loss-scale-interval"));
  }
  refuse_idle_settings(options);
  validate(options.schedule, options.lr);
}

void validate(const OptimizerOptions& options, const std::vector<Parameter>& trained) {
  if (options.precision == Precision::fp64 && trained.front().tensor().scalar_type() != at::kDouble) {
    throw InputError("the precision is fp64, but ", quote(trained.front().name()), " is fp32. Convert the model and ",
                     "its inputs first, as with model->to(torch::kDouble).");
  }
  constexpr int64_t most_buckets = 16384;
  int64_t bytes = 0;
  for (const Parameter& parameter : trained) bytes += static_cast<int64_t>(parameter.tensor().nbytes());
  if (const int64_t least = bytes / most_buckets; options.bucket_bytes.value_or(least) < least) {
    throw InputError(option("bucket-size"), " would cut ", readable_bytes(static_cast<double>(bytes)),
                     " of gradients into more ", "than ", with_commas(most_buckets), " buckets. Make it at least ",
                     (least / 1024) + 1, "KB.");
  }
}

void require_use_for_wire(const World& world, const at::Tensor& gradients) {
  if (gradients.scalar_type() != at::kFloat)
    throw InputError(option("wire", "bf16"), " is for fp32 gradients. Drop it.");
  const bool in_messages = world.nodes() > 1 || world.has_gpu() || world.options().transport == Transport::mpi;
  if (world.size() == 1 || !in_messages) {
    throw InputError(option("wire", "bf16"),
                     " has no effect on one node, where gradients travel in no messages. Drop it.");
  }
}

}  // namespace lockstep::detail
