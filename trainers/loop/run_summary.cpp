#include <cmath>

#include <lockstep/io/run_folder.h>
#include <lockstep/io/run_log.h>
#include <lockstep/trainers/loop/run_summary.h>

namespace lockstep::detail {

void summarise(TrainerState& trainer, const Outcome& outcome) {
  World& world = trainer.world;
  Reporter& reporter = trainer.reporter;
  Summary& summary = reporter.summary;
  summary.status = outcome.status;
  summary.counts = {{"steps", trainer.step},      {"skipped_steps", outcome.skipped},
                    {"ranks", world.size()},      {"nodes", world.nodes()},
                    {"threads", world.threads()}, {"global_batch", outcome.global_batch}};
  for (const auto& [name, optimizer] : outcome.optimizers) {
    for (const ParameterInfo& each : optimizer.parameters()) {
      summary.counts["gradient_bytes"] +=
          each.trainable ? each.elements * (trainer.options.precision == Precision::fp64 ? 8 : 4) : 0;
    }
  }
  summary.facts = {{"device", world.device().is_cuda() ? "cuda" : "cpu"},
                   {"backend", outcome.optimizers.begin()->second.backend()}};
  summary.resumed_from_step = outcome.resumed_from;
  summary.best = outcome.best;
  const char* unpicked = trainer.options.evaluation.use_ema ? "ema" : "last";
  summary.tested_weights = reporter.file_of_weights(outcome.best ? "best" : unpicked);
  summary.timing = outcome.step_timer.timing(world);
  if (const auto& earlier = reporter.earlier_summary(); earlier && outcome.resumed_from == trainer.step)
    summary.timing = earlier->timing;
  summary.timing_by_rank = outcome.step_timer.phases_by_rank(world);
  if (trainer.step != outcome.resumed_from.value_or(0))
    reporter.note(phases_line(trainer.step, summary.timing_by_rank));
  if (trainer.options.output.trace) reporter.write_trace();
  summary.memory = peak_memory(world);
  summary.slow_rank = outcome.step_timer.slow_rank(world);
  if (const auto& slow = summary.slow_rank) {
    world.print("Rank ", slow->rank, " on ", slow->host, " was steadily slower than the rest: its work took ",
                std::lround(100 * (slow->ratio - 1)), "% longer.");
  }
}

}  // namespace lockstep::detail
