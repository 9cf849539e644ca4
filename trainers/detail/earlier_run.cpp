#include <lockstep/collectives/ranks.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/trainers/detail/earlier_run.h>
#include <lockstep/trainers/detail/progress.h>

namespace lockstep::detail {
namespace {

bool is_inside(const std::filesystem::path& inner, const std::filesystem::path& outer) {
  const std::filesystem::path relative = std::filesystem::relative(inner, outer);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

std::string digest_of(TrainerState& trainer, std::initializer_list<DataPointer> data) {
  const TrainerOptions& options = trainer.options;
  if (options.output.settings.empty()) return "";
  const SlowPhase phase("taking the data's fingerprint");
  return on_main(trainer.world, [&] {
    Checksum checksum;
    checksum.add(concat(options.epochs, ' ', options.max_steps.value_or(-1)));
    for (const auto& [name, value] : options.output.settings) {
      if (!options.output.job_settings.contains(name)) checksum.add(concat(name, '\0', value, '\0'));
    }
    for (const auto& [name, value] : options.output.identity) checksum.add(concat(name, '\0', value, '\0'));
    for (const DataPointer& each : data) checksum.add(each ? concat(each->size(), each->fingerprint()) : "none");
    return checksum.hex();
  });
}

void protect_earlier_run(TrainerState& trainer, const std::string& digest) {
  const Reporter& reporter = trainer.reporter;
  const std::string& resume = trainer.options.output.resume;
  const auto& summary = reporter.earlier_summary();
  if (!reporter.writes()) return;
  on_main(trainer.world, [&] {
    const auto refuse = [&](const char* why) {
      return InputError(quote_path(reporter.path()), " already holds a run, ", why,
                        ". Use another --output folder, or remove that one.");
    };
    if (!reporter.had_checkpoints() && !summary) return;
    if (resume == "never") throw refuse("which --resume never would overwrite");
    if (resume != "auto" && !is_inside(resume, reporter.path()))
      throw refuse("and --resume names a checkpoint of another");
    const bool is_this_run = !digest.empty() && summary && summary->digest == digest;
    if (!reporter.had_checkpoints() && !is_this_run) throw refuse("with no checkpoint to go on from");
  });
}

bool recall_finished_run(TrainerState& trainer, const std::string& digest) {
  Reporter& reporter = trainer.reporter;
  const auto& summary = reporter.earlier_summary();
  if (!summary || digest.empty() || summary->digest != digest || summary->status == "interrupted" ||
      trainer.options.output.resume != "auto") {
    return false;
  }
  const std::filesystem::path weights = reporter.path() / summary->tested_weights;
  if (!broadcast_object(trainer.world, std::filesystem::exists(weights))) return false;
  load_weights(trainer.world, trainer.weights, weights);
  reporter.adopt_finished_run();
  trainer.step = summary->counts.at("steps");
  if (!reporter.history().empty()) trainer.epoch = reporter.history().back().epoch;
  trainer.world.print("The run in ", quote_path(reporter.path()), " has already ended; nothing was changed.");
  if (summary->test) trainer.world.print(describe(*summary->test));
  return true;
}

}  // namespace lockstep::detail
