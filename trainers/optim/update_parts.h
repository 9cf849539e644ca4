#pragma once

#include <lockstep/trainers/gradients/gradient_exchange.h>
#include <lockstep/trainers/gradients/weight_casts.h>
#include <lockstep/trainers/optimizer_options.h>
#include <lockstep/trainers/sharding/sharded_weights.h>

namespace lockstep::detail {

/// An update has four parts: `weights` stores the parameters, `gradients` catches what backward makes, `exchange` adds
/// that up over the ranks, and a rule turns the sum into new weights. The first three depend on what is sharded.
struct UpdateParts {
  std::shared_ptr<WeightStore> weights;
  std::shared_ptr<GradientSink> gradients;
  std::shared_ptr<GradientExchange> exchange;
  std::unique_ptr<WeightCasts> casts;
};

/// `sharded` is null if each rank has the whole weights.
UpdateParts make_update_parts(World& world, Communicator& communicator, ShardedWeights* sharded,
                              const std::vector<Parameter>& trained, const OptimizerOptions& options);

}  // namespace lockstep::detail
