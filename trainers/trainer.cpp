#include <set>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/runtime/signals.h>
#include <lockstep/trainers/detail/evaluator.h>
#include <lockstep/trainers/detail/fit.h>
#include <lockstep/trainers/detail/products.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep {
namespace {

using detail::TrainerState;

void convert_to_fp64(const Weights& weights) {
  const TensorMap own = weights.all();
  const auto widen = [](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? tensor.to(at::kDouble) : tensor;
  };
  for (const auto& [name, wide] : weights.mapped(widen)) own.at(name).set_data(wide);
}

// Recognises a run that is started again. A program's own options are out of sight unless it lists them.
std::string digest_of(TrainerState& trainer, std::initializer_list<DataPointer> data) {
  const TrainerOptions& options = trainer.options;
  if (options.output.settings.empty()) return "";
  const SlowPhase phase("taking the data's fingerprint");
  return on_main(trainer.world, [&] {
    detail::Checksum checksum;
    checksum.add(concat(options.epochs, ' ', options.max_steps.value_or(-1)));
    const std::set<std::string> of_the_job_alone{"backend",   "bucket-size", "device",   "devices",
                                                 "in-memory", "log-level",   "prefetch", "stall-timeout",
                                                 "threads",   "time-limit",  "trace"};
    for (const auto& [name, value] : options.output.settings) {
      if (!of_the_job_alone.contains(name)) checksum.add(concat(name, '\0', value, '\0'));
    }
    for (const auto& [name, value] : options.output.identity) checksum.add(concat(name, '\0', value, '\0'));
    for (const DataPointer& each : data) checksum.add(each ? concat(each->size(), each->fingerprint()) : "none");
    return checksum.hex();
  });
}

bool is_inside(const std::filesystem::path& inner, const std::filesystem::path& outer) {
  const std::filesystem::path relative = std::filesystem::relative(inner, outer);
  return !relative.empty() && *relative.begin() != "..";
}

void protect_earlier_run(TrainerState& trainer, const std::string& digest) {
  const detail::Reporter& reporter = trainer.reporter;
  const std::string& resume = trainer.options.output.resume;
  const auto& summary = reporter.earlier_summary();
  if (!reporter.writes()) return;
  on_main(trainer.world, [&] {
    const auto refuse = [&](const char* why) {
      return InputError(detail::quote_path(reporter.path()), " already holds a run, ", why,
                        ". Use another --output folder, or remove that one.");
    };
    const auto holds = [&](const char* name) { return std::filesystem::exists(reporter.path() / name); };
    const bool others_files =
        !holds("run.log") && (holds("last.safetensors") || holds("best.safetensors") || holds("ema.safetensors"));
    if (!reporter.had_checkpoints() && !summary && !others_files) return "";
    if (resume == "never") throw refuse("which --resume never would overwrite");
    if (resume != "auto" && !is_inside(resume, reporter.path()))
      throw refuse("and --resume names a checkpoint of another");
    const bool is_this_run = !digest.empty() && summary && summary->digest == digest;
    if (!reporter.had_checkpoints() && !is_this_run) throw refuse("with no checkpoint to go on from");
    return "";
  });
}

// True if the folder holds this very run, finished. Then only its result is printed, and its weights loaded.
bool recall_finished_run(TrainerState& trainer, const std::string& digest) {
  detail::Reporter& reporter = trainer.reporter;
  const auto& summary = reporter.earlier_summary();
  if (!summary || digest.empty() || summary->digest != digest || summary->status == "interrupted" ||
      trainer.options.output.resume != "auto") {
    return false;
  }
  const char* last = trainer.options.evaluation.use_ema ? "ema.safetensors" : "last.safetensors";
  const std::filesystem::path weights = reporter.path() / (summary->best ? "best.safetensors" : last);
  if (!broadcast_object(trainer.world, std::filesystem::exists(weights))) return false;
  load_weights(trainer.world, trainer.weights, weights);
  reporter.adopt_finished_run();
  trainer.step = summary->counts.at("steps");
  if (!reporter.history().empty()) trainer.epoch = reporter.history().back().epoch;
  trainer.world.print("The run in ", detail::quote_path(reporter.path()), " has already ended; nothing was changed.");
  if (summary->test) trainer.world.print(detail::describe(*summary->test));
  return true;
}

void evaluate_and_record(TrainerState& trainer, const DataPointer& data, const detail::EvaluationRequest& how) {
  detail::Reporter& reporter = trainer.reporter;
  detail::EvaluationRequest request = how;
  request.keep_predictions = reporter.writes() && trainer.options.evaluation.write_predictions;
  if (request.repeat && !request.keep_predictions) return;
  reporter.carry_on();
  const std::optional<detail::Evaluated> found = detail::evaluate(trainer, data, request);
  if (!found) return;
  if (!request.repeat) reporter.record(found->record);
  if (request.keep_predictions) reporter.write_predictions(found->record.split, found->predictions);
  if (request.stage == Stage::test) reporter.summary.test = found->record;
}

void print_outcome(const TrainerState& trainer) {
  const detail::Summary& summary = trainer.reporter.summary;
  trainer.world.print(summary.status == "finished" ? "Finished" : "Stopped early", " after ",
                      counted(trainer.step, "update"),
                      summary.best ? concat("; the best was update ", summary.best->step, ", with validation ",
                                            detail::describe(summary.best->scores))
                                   : "",
                      ".");
}

}  // namespace

Trainer::Trainer(World& world, Task& task, TrainerOptions options)
    : state_(std::make_unique<TrainerState>(world, task, std::move(options))) {
  detail::validate(state_->options);
  detail::intercept_products();  // So that predicting alone gives the bits that a test after training gave.
  if (state_->options.precision == Precision::fp64) convert_to_fp64(state_->weights);
  replicate(world, state_->weights);
}

Trainer::~Trainer() = default;

const History& Trainer::fit(const DataPointer& train, const DataPointer& valid, const DataPointer& test) {
  TrainerState& trainer = *state_;
  detail::Reporter& reporter = trainer.reporter;
  const LeaveOnSignal leave_on_signal;
  reporter.forget();
  std::optional<detail::Fit> loop(std::in_place, trainer, train, valid);
  const std::string digest = digest_of(trainer, {train, valid, test});
  Checkpointer* checkpointer = reporter.claim();
  protect_earlier_run(trainer, digest);

  if (!recall_finished_run(trainer, digest)) {
    reporter.summary.digest = digest;
    loop->resume(checkpointer);
    loop->run();
    loop.reset();
    // With a best model, this repeats its validation to gather the predictions.
    if (valid) evaluate_and_record(trainer, valid, {.stage = Stage::valid, .repeat = true});
    if (test) evaluate_and_record(trainer, test, {.stage = Stage::test});
    reporter.write_summary();
  }
  print_outcome(trainer);
  return reporter.history();
}

const History& Trainer::evaluate(const DataPointer& data) {
  evaluate_and_record(*state_, data, {.stage = Stage::valid});
  return state_->reporter.history();
}

const History& Trainer::test(const DataPointer& data) {
  evaluate_and_record(*state_, data, {.stage = Stage::test});
  if (state_->reporter.summary.counts.contains("ranks")) state_->reporter.write_summary();
  return state_->reporter.history();
}

at::Tensor Trainer::predict(const DataPointer& data) { return detail::predict(*state_, data); }

const std::optional<Record>& Trainer::best() const { return state_->reporter.summary.best; }

const std::filesystem::path& Trainer::output() const { return state_->reporter.path(); }

}  // namespace lockstep
