#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/reporting/startup_banner.h>

namespace lockstep::detail {

void print_startup_banner(const World& world, const StartupBanner& run) {
  if (!world.is_main()) return;
  int64_t trainable = 0;
  int64_t frozen = 0;
  for (const auto& [name, optimizer] : run.optimizers) {
    for (const ParameterInfo& parameter : optimizer.parameters()) {
      (parameter.trainable ? trainable : frozen) += parameter.elements;
      log(Level::debug,
          concat(
              "parameter ", printable(parameter.name), " [", join(parameter.shape), "] ",
              parameter.trainable ? concat("lr ", parameter.lr, " weight-decay ", parameter.weight_decay) : "frozen"));
    }
  }

  const Loader& loader = run.loader;
  world.print("Job:     ", counted(world.size(), "rank"), " on ", counted(world.nodes(), "node"), ", device ",
              world.device().is_cuda() ? "cuda" : "cpu", ", back end ", run.optimizers.begin()->second.backend(), ", ",
              counted(world.threads(), "thread"), " a rank");
  world.print("Model:   ", counted(trainable, "trainable parameter"),
              frozen > 0 ? concat(", ", counted(frozen, "frozen parameter")) : "");
  world.print("Batches: global batch ", loader.global_batch(), " in micro-batches of ", loader.batch_size(), ", from ",
              counted(loader.samples_per_epoch(), "sample"));
  world.print("Length:  ", counted(run.updates, "update"), ", ", loader.updates_per_epoch(), " to an epoch",
              run.resumed_from ? concat("; resuming after update ", *run.resumed_from) : "");
  if (!run.output.empty()) world.print("Output:  ", printable(run.output.string()));
  for (const std::string& notice : world.notices()) world.print(notice);
  if (const int64_t busy = (loader.global_batch() + loader.batch_size() - 1) / loader.batch_size();
      busy < world.size()) {
    log(Level::warning, concat("an update has work for only ", busy, " of the ", world.size(), " ranks. A smaller ",
                               option("batch-size"), " would share it out."));
  }
}

}  // namespace lockstep::detail
