#include <lockstep/trainers/gradients/deterministic_reducer.h>
#include <lockstep/trainers/optim/update_parts.h>
#include <lockstep/trainers/sharding/sharded_gradients.h>

namespace lockstep::detail {

UpdateParts make_update_parts(World& world, Communicator& communicator, ShardedWeights* sharded,
                              const std::vector<Parameter>& trained, const OptimizerOptions& options) {
  if (sharded != nullptr) {
    const auto weights = std::make_shared<WeightSlices>(*sharded, trained);
    const auto gradients = std::make_shared<ShardedGradients>(world, communicator, *sharded, *weights, options);
    return {.weights = weights, .gradients = gradients, .exchange = gradients};
  }
  const bool on_gpu = world.has_gpu();
  const auto weights = std::make_shared<FlatWeights>(communicator, trained,
                                                     options.bucket_bytes.value_or(usual_bucket_bytes(trained, on_gpu)),
                                                     options.share_weights ? Copies::per_node : Copies::per_rank);
  const auto gradients = std::make_shared<GradientBuckets>(communicator, *weights, options.wire, on_gpu);
  UpdateParts made{.weights = weights, .gradients = gradients};
  if (options.reproducible) {
    made.exchange = std::make_shared<DeterministicReducer>(world, communicator, *weights, *gradients);
  } else {
    made.exchange = std::make_shared<ReduceScatter>(*gradients);
  }
  const bool mixed = options.precision == Precision::bf16 || options.precision == Precision::fp16;
  if (on_gpu && mixed && options.share_weights) made.casts = std::make_unique<WeightCasts>(*weights, *gradients);
  return made;
}

}  // namespace lockstep::detail
