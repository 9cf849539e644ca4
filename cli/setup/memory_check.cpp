#include <lockstep/cli/setup/memory_check.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::cli {
namespace {

// How many times a rank holds each parameter on its device.
double copies_of_parameters(const World& world, const TrainerOptions& options) {
  const OptimizerOptions& optimizer = options.optimizer;
  if (!optimizer.freeze.empty()) return 1;
  const bool is_adam = optimizer.algorithm == Algorithm::adam || optimizer.algorithm == Algorithm::adamw;
  const double moments =
      is_adam ? 2 : static_cast<double>(optimizer.algorithm != Algorithm::sgd || optimizer.momentum > 0);
  const double sharded = moments + (optimizer.ema ? 1 : 0);
  const bool saves_here = world.device().is_cpu() && options.output.checkpoint_every.unit != Every::Unit::never;
  return 2 + ((sharded + (saves_here ? 1 + sharded : 0)) / world.size());
}

}  // namespace

void require_room_to_train(const World& world, const ModelSize& size, const std::string& model, const Data& data,
                           const TrainerOptions& options) {
  const double room = device_memory(world);
  const double bytes = options.precision == Precision::fp64 ? 8 : 4;
  const std::string and_rank = concat(", and a rank has ", readable_bytes(room), ". It is ", model,
                                      data.largest_rows.empty() ? "" : "; ", data.largest_rows, ". ");
  const double for_parameters = bytes * size.parameters * copies_of_parameters(world, options);
  if (for_parameters > room) {
    throw InputError("the model's weights take ", readable_bytes(bytes * size.parameters), ", training them takes ",
                     readable_bytes(for_parameters), and_rank, "Choose a smaller model, or mend the data.");
  }

  const LoaderOptions& loader = options.loader;
  const int64_t asked =
      loader.batch_size.value_or(loader.global_batch ? ((*loader.global_batch - 1) / world.size()) + 1 : 32);
  const int64_t batch = std::min(asked, data.train->size());
  const bool mixed = options.precision == Precision::bf16 || options.precision == Precision::fp16;
  const double for_pass = (mixed ? 2 : bytes) * size.activations * static_cast<double>(batch);
  if (for_parameters + for_pass > room) {
    throw InputError("training on a micro-batch of ", counted(batch, "sample"), " takes ",
                     readable_bytes(for_parameters + for_pass), and_rank, "Lower --batch-size",
                     data.preprocessing.max_length > 0 ? " or --max-length" : "", ", or choose a smaller model.");
  }
}

}  // namespace lockstep::cli
