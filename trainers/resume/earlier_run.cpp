#include <lockstep/collectives/ranks.h>
#include <lockstep/io/files.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/reporting/progress.h>
#include <lockstep/trainers/resume/earlier_run.h>

namespace lockstep::detail {
namespace {

bool is_inside(const std::filesystem::path& inner, const std::filesystem::path& outer) {
  const std::filesystem::path relative = std::filesystem::relative(inner, outer);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

std::string digest_of_run(World& world, const TrainerOptions& options,
                          std::initializer_list<std::shared_ptr<const Dataset>> data) {
  if (options.output.settings.empty()) return "";
  const SlowPhase phase("taking the data's fingerprint");
  return on_main(world, [&] {
    Checksum checksum;
    checksum.add(concat(options.epochs, ' ', options.max_steps.value_or(-1)));
    for (const auto& [name, value] : options.output.settings) {
      if (!options.output.job_settings.contains(name)) checksum.add(concat(name, '\0', value, '\0'));
    }
    for (const auto& [name, value] : options.output.identity) checksum.add(concat(name, '\0', value, '\0'));
    for (const auto& each : data) checksum.add(each ? concat(each->size(), each->fingerprint()) : "none");
    return checksum.hex();
  });
}

void protect_earlier_run(World& world, const Reporter& reporter, const OutputOptions& output,
                         const std::string& digest) {
  const std::string& resume = output.resume;
  const auto& summary = reporter.earlier_summary();
  if (!reporter.writes()) return;
  on_main(world, [&] {
    const auto refuse = [&](const std::string& why) {
      return InputError(quote_path(reporter.path()), " already holds a run, ", why, ". Use another ", option("output"),
                        " folder, or remove that one.");
    };
    if (!reporter.had_checkpoints() && !summary) return;
    if (resume == "never") throw refuse(concat("which ", option("resume", "never"), " would overwrite"));
    if (resume != "auto" && !is_inside(resume, reporter.path())) {
      throw InputError(quote_path(reporter.path()), " already holds a run, and ", option("resume"),
                       " names a checkpoint of another. To go on with the run that is there, drop ", option("resume"),
                       "; otherwise use another ", option("output"), " folder.");
    }
    const bool is_this_run = !digest.empty() && summary && summary->digest == digest;
    if (!reporter.had_checkpoints() && !is_this_run) throw refuse("with no checkpoint to go on from");
  });
}

bool recall_finished_run(World& world, Reporter& reporter, const OutputOptions& output, const std::string& digest,
                         const Weights& into) {
  const auto& summary = reporter.earlier_summary();
  if (!summary || digest.empty() || summary->digest != digest || summary->status == "interrupted" ||
      output.resume != "auto") {
    return false;
  }
  const std::filesystem::path weights = reporter.path() / summary->tested_weights;
  if (!broadcast_object(world, std::filesystem::exists(weights))) return false;
  load_weights(world, into, weights);
  reporter.adopt_finished_run();
  world.print("The run in ", quote_path(reporter.path()), " has already ended; nothing was changed.");
  if (summary->test) world.print(describe(*summary->test));
  return true;
}

}  // namespace lockstep::detail
