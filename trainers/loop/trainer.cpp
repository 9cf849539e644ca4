
#include <lockstep/runtime/signals.h>
#include <lockstep/trainers/loop/evaluator.h>
#include <lockstep/trainers/loop/fit.h>
#include <lockstep/trainers/loop/trainer_checks.h>
#include <lockstep/trainers/resume/earlier_run.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep {
namespace {

using detail::TrainerState;

void convert_to_fp64(const Weights& weights) {
  const TensorMap own = weights.all();
  const auto widen = [](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? detail::retyped(tensor, at::kDouble) : tensor;
  };
  for (const auto& [name, wide] : weights.mapped(widen)) own.at(name).set_data(wide);
}

void evaluate_and_record(TrainerState& trainer, const DataPointer& data, const detail::EvaluationRequest& how) {
  detail::Reporter& reporter = trainer.reporter;
  detail::EvaluationRequest request = how;
  request.keep_predictions = reporter.writes() && trainer.options.evaluation.write_predictions;
  if (request.repeat && !request.keep_predictions) return;
  if (!trainer.checkpointer) trainer.lock_folder();
  reporter.carry_on();
  std::optional<detail::Evaluated> found = detail::evaluate(trainer, data, request);
  if (!found) return;
  if (const at::Tensor rows = data->file_rows(); rows.defined() && !found->predictions.empty())
    found->predictions["rows"] = rows;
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
  if (state_->options.precision == Precision::fp64) convert_to_fp64(state_->weights);
  if (state_->options.sharding != Sharding::optimizer) {
    detail::require_shardable(state_->options, task);
    state_->sharded.emplace(world, state_->weights, state_->options);
  }
  replicate(world, state_->weights);
}

Trainer::~Trainer() = default;

const History& Trainer::fit(const DataPointer& train, const DataPointer& valid, const DataPointer& test) {
  TrainerState& trainer = *state_;
  detail::Reporter& reporter = trainer.reporter;
  const LeaveOnSignal leave_on_signal;
  reporter.forget();
  std::optional<detail::Fit> loop(std::in_place, trainer, train, valid);
  const std::string digest = detail::digest_of_run(trainer.world, trainer.options, {train, valid, test});
  reporter.look();  // A finished run needs no lock, and so no disk that can be written.
  if (recall_finished_run(trainer.world, reporter, trainer.options.output, digest, trainer.weights)) {
    trainer.step = reporter.summary.counts.at("steps");
    if (!reporter.history().empty()) trainer.epoch = reporter.history().back().epoch;
  } else {
    Checkpointer* checkpointer = trainer.lock_folder();
    protect_earlier_run(trainer.world, reporter, trainer.options.output, digest);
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
