#include <algorithm>

#include <ATen/ceil_div.h>

#include <lockstep/cli/setup/memory_estimate.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::cli {

JobShape::JobShape(const TrainerOptions& options, int all_ranks, int on_a_node)
    : ranks(all_ranks),
      ranks_per_node(on_a_node),
      sharding(options.sharding),
      precision(options.precision),
      batch(options.loader.batch_size.value_or(
          options.loader.global_batch ? at::ceil_div<int64_t>(*options.loader.global_batch, ranks) : 32)),
      saves(options.output.checkpoint_every.unit != Every::Unit::never),
      freezes(!options.optimizer.freeze.empty()),
      block_bytes(options.optimizer.bucket_bytes) {
  const OptimizerOptions& optimizer = options.optimizer;
  const bool is_adam = optimizer.algorithm == Algorithm::adam || optimizer.algorithm == Algorithm::adamw;
  states = (is_adam ? 2 : static_cast<double>(optimizer.algorithm != Algorithm::sgd)) +
           static_cast<double>(optimizer.momentum > 0) + static_cast<double>(optimizer.ema.has_value());
}

MemoryEstimate::MemoryEstimate(const ModelSize& model, const JobShape& job) {
  constexpr double megabyte = 1 << 20;
  const double width = job.precision == Precision::fp64 ? 8 : 4;
  const bool mixed = job.precision == Precision::bf16 || job.precision == Precision::fp16;
  // What a pattern freezes is not known yet, so this errs on the low side.
  const double trained = job.freezes ? 0 : width * model.parameters;
  const double all = (width * model.parameters) + model.frozen_bytes;
  const double sharers = job.on_gpu ? 1 : job.ranks_per_node;
  const double on_host = job.on_gpu ? 0 : 1;
  const double best = job.validates ? trained : 0;
  const auto batch = static_cast<double>(job.batch);
  const double scores = std::min(model.chunked_scores * batch, (job.on_gpu ? 128 : 16) * megabyte);
  activations = (mixed ? 2 : width) * ((model.activations * batch) + scores);
  program = job.on_gpu ? 600 * megabyte : (175 + (200 / sharers)) * megabyte;

  if (job.sharding == Sharding::optimizer) {
    weights = (all / sharers) + (mixed ? trained / 2 : 0);
    gradients = trained;
    optimizer = job.states * trained / job.ranks;
    copies = on_host * (best + (job.saves ? optimizer + ((trained + best) / job.ranks) : 0));
    return;
  }
  const double group = job.sharding == Sharding::full ? job.ranks : job.ranks_per_node;
  const double block = std::min(all, static_cast<double>(job.block_bytes.value_or(usual_block_bytes(job.on_gpu))));
  const double largest = width * model.largest_parameter;
  weights = (all / group) + ((largest + (3 * block)) / sharers);
  gradients = (trained / group) + std::min(2 * trained, largest + (4 * block));
  optimizer = job.states * trained / group;
  copies = on_host * best / group;
}

std::string MemoryEstimate::describe() const {
  return concat(readable_bytes(of_training() + program), " (weights ", readable_bytes(weights), ", gradients ",
                readable_bytes(gradients), ", optimizer ", readable_bytes(optimizer),
                copies > 0 ? concat(", copies to save ", readable_bytes(copies)) : "", ", activations ",
                readable_bytes(activations), ", program ", readable_bytes(program), ')');
}

const char* name_of(Sharding sharding) {
  constexpr std::array names{"optimizer", "full", "node"};
  return names.at(static_cast<size_t>(sharding));
}

}  // namespace lockstep::cli
