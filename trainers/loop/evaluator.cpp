#include <algorithm>
#include <cmath>

#include <ATen/ceil_div.h>

#include <lockstep/collectives/gather.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/dataset.h>
#include <lockstep/trainers/gradients/loss_accumulator.h>
#include <lockstep/trainers/kernels/exact_sum.h>
#include <lockstep/trainers/loop/evaluator.h>
#include <lockstep/trainers/loop/trainer_checks.h>
#include <lockstep/trainers/sync_batch_norm.h>
#include <lockstep/trainers/task/evaluation_mode.h>

namespace lockstep::detail {
namespace {

// Calls `visit` for each of this rank's batches, in evaluation mode. False if the ranks gave up.
bool for_each_batch(TrainerState& trainer, const DataPointer& data, const EvaluationRequest& request,
                    const std::function<void(const MicroBatch&)>& visit) {
  constexpr int64_t rounds_between_flags = 8;
  const TrainerOptions& options = trainer.options;
  const bool on_main =
      request.stage == Stage::valid ? options.evaluation.valid_on_main : options.evaluation.test_on_main;
  const int64_t training_batch = trainer.batch_size.value_or(options.loader.batch_size.value_or(32));
  Loader loader(trainer.world, data,
                {.batch_size = options.evaluation.batch_size.value_or(training_batch),
                 .seed = options.loader.seed,
                 .shuffle = false,
                 .prefetch = options.loader.prefetch,
                 .stream = Stream::evaluation,
                 .main_only = on_main});
  const EvaluationMode mode(trainer.task);
  const SyncBatchNorm::Pause local_batch_norm;
  const c10::AutoGradMode gradients(options.evaluation.with_gradients);
  const Autocast autocast(trainer.world.device(), options.precision);

  for (const Update& round : loader.epochs(1)) {
    for (const MicroBatch& micro : round) {
      Event event = trainer.event(request.stage);
      event.micro = &micro;
      if (!request.repeat) trainer.call(&Callback::before_step, event);
      visit(micro);
      if (!request.repeat) trainer.call(&Callback::after_step, event);
    }
    if (trainer.sharded) trainer.sharded->end_round();
    if (round.index % rounds_between_flags != 0) continue;
    agree_flags(trainer.world);
    if (request.interruptible && World::flags().agreed(Flag::leave)) return false;
  }
  return true;
}

void require_rows(const at::Tensor& values, const MicroBatch& micro, const char* what) {
  if (values.defined() && values.dim() > 0 && values.size(0) == micro.size()) return;
  throw Error("the task's ", what, " need one row for each of the batch's ", counted(micro.size(), "sample"), ", but ",
              values.defined() ? concat("have shape ", values.sizes()) : "there are none");
}

// On the CPU, in a type that all tools read, and safe from later writes by the model.
at::Tensor portable(const at::Tensor& values, const MicroBatch& micro, const char* what) {
  require_rows(values, micro, what);
  const at::ScalarType type = at::isReducedFloatingType(values.scalar_type()) ? at::kFloat : values.scalar_type();
  return values.detach().to(at::kCPU, type, /*non_blocking=*/false, /*copy=*/true);
}

// Keeps the batches' results in a few large blocks. A small allocation that stays, in the place of a batch's large one
// that has gone, would keep the next batch from using that memory again.
class RowStore {
 public:
  void add(int64_t position, const at::Tensor& values) {
    constexpr int64_t block_bytes = int64_t{4} << 20;
    const auto bytes = at::round_up<int64_t>(static_cast<int64_t>(values.nbytes()), 16);
    if (blocks_.empty() || used_ + bytes > blocks_.back().numel()) {
      blocks_.push_back(at::empty({std::max(block_bytes, bytes)}, at::kByte));
      used_ = 0;
    }
    entries_.push_back({.position = position,
                        .data = blocks_.back().data_ptr<uint8_t>() + used_,
                        .sizes = at::DimVector(values.sizes()),
                        .type = values.scalar_type()});
    used_ += bytes;
    entries_.back().view().copy_(values);
  }

  /// They last as long as the store does.
  std::vector<Rows> rows() const {
    std::vector<Rows> all;
    all.reserve(entries_.size());
    for (const Entry& entry : entries_) all.push_back({.position = entry.position, .values = entry.view()});
    return all;
  }

 private:
  struct Entry {
    int64_t position;
    void* data;
    at::DimVector sizes;
    at::ScalarType type;

    at::Tensor view() const { return at::from_blob(data, sizes, type); }
  };

  std::vector<at::Tensor> blocks_;
  int64_t used_ = 0;
  std::vector<Entry> entries_;
};

// A metric's tallies, added up over batches and then ranks. Exact sums take more room and time.
class TallySum {
 public:
  explicit TallySum(bool exact) : width_(exact ? sum_bins : 1) {}

  void add(const Metric::Tally& more) {
    sums_.resize(std::max(sums_.size(), more.size() * width_));
    for (size_t i = 0; i < more.size(); ++i) {
      if (width_ == 1) {
        sums_[i] += more[i];
      } else {
        add_exactly(sums_, i, more[i]);
      }
    }
  }

  Metric::Tally over_ranks(World& world) {
    sums_.resize(static_cast<size_t>(reduce(world, static_cast<double>(sums_.size()), Reduce::max)));
    reduce(world, sums_);
    Metric::Tally total(sums_.size() / width_);
    for (size_t i = 0; i < total.size(); ++i) total[i] = width_ == 1 ? sums_[i] : exact_total(sums_, i);
    return total;
  }

 private:
  size_t width_;
  std::vector<double> sums_;
};

// This rank's share of an evaluation.
class Findings {
 public:
  Findings(const TrainerOptions& options, bool keep_rows)
      : metrics_(options.metrics),
        keep_rows_(keep_rows || std::ranges::any_of(metrics_, [](const Metric& each) { return !each.tally; })),
        tallies_(metrics_.size(),
                 TallySum(any_optimizer(options, [](const auto& each) { return each.reproducible; }))) {}

  void add(const MicroBatch& micro, const Evaluation& found) {
    if (found.loss.value.defined()) ledger_.add(found.loss, {});
    if (found.streamed || (metrics_.empty() && !(keep_rows_ && found.predictions.defined()))) return;
    require_rows(found.predictions, micro, "predictions");
    const at::Tensor predictions = needs_copy() ? portable(found.predictions, micro, "predictions") : at::Tensor();
    if (keep_rows_) predictions_.add(micro.position, predictions);
    if (metrics_.empty() && !found.labels.defined()) return;
    const at::Tensor labels = portable(found.labels, micro, "labels");
    if (keep_rows_) labels_.add(micro.position, labels);

    if (labels.is_floating_point()) float_labels_ = 1;
    if (labels.is_signed() &&
        (labels.is_floating_point() ? labels.isnan() : labels.eq(ignored_label)).all().item<bool>())
      return;
    tally(found.predictions, predictions, labels);
  }

  bool needs_copy() const { return keep_rows_ || !std::ranges::all_of(metrics_, &Metric::tallies_in_place); }

  void tally(const at::Tensor& as_given, const at::Tensor& copy, const at::Tensor& labels) {
    ++labelled_batches_;
    const Autocast off(as_given.device(), Precision::fp32);
    for (size_t i = 0; i < metrics_.size(); ++i) {
      const Metric& each = metrics_[i];
      if (each.tally) tallies_[i].add(each.tally(each.tallies_in_place ? as_given.detach() : copy, labels));
    }
  }

  Evaluated combine(World& world) {
    std::vector<double> losses;
    for (const at::Tensor& loss : ledger_.scalars()) losses.push_back(loss.item<double>());
    ledger_.resolve(losses);
    std::vector<double> labelled{labelled_batches_, float_labels_};
    Evaluated all{.record = {.scores = ledger_.settle(world, labelled)}};

    const SlowPhase phase("gathering predictions and computing metrics");
    const at::Tensor predictions =
        keep_rows_ ? gather_for_metrics(world, predictions_.rows(), {.root = 0}) : at::Tensor();
    const at::Tensor labels =
        keep_rows_ ? gather_for_metrics(world, labels_.rows(),
                                        {.padding = labelled.back() > 0 ? NAN : ignored_label, .root = 0})
                   : at::Tensor();
    if (predictions.defined()) all.predictions["predictions"] = predictions;
    if (labels.defined()) all.predictions["labels"] = labels;
    unlabelled_ = labelled.front() == 0 && (!metrics_.empty() || labels.defined());

    for (size_t i = 0; i < metrics_.size() && !unlabelled_; ++i) {
      const Metric& each = metrics_[i];
      const Metric::Tally total = each.tally ? tallies_[i].over_ranks(world) : Metric::Tally();
      double score = NAN;
      on_main(world, [&] { score = each.tally ? each.finish(total) : each.compute(predictions, labels); });
      all.record.scores[each.name] = broadcast_object(world, score);
    }
    return all;
  }

  /// On rank 0, after `combine`.
  bool unlabelled() const { return unlabelled_; }

 private:
  const std::vector<Metric>& metrics_;
  bool keep_rows_;
  LossAccumulator ledger_;
  std::vector<TallySum> tallies_;
  RowStore predictions_;
  RowStore labels_;
  double labelled_batches_ = 0;
  double float_labels_ = 0;
  bool unlabelled_ = false;
};

}  // namespace

std::optional<Evaluated> evaluate(TrainerState& trainer, const DataPointer& data, const EvaluationRequest& request) {
  const std::string split = request.stage == Stage::valid ? "valid" : "test";
  Event event = trainer.event(request.stage);
  trainer.seed_hooks(request.stage, Moment::before);
  if (!request.repeat) trainer.call(&Callback::before_epoch, event);
  Findings findings(trainer.options, request.keep_predictions);
  const ScoreSink sink = [&](const at::Tensor& scores, const at::Tensor& labels) {
    findings.tally(scores, {}, labels);
  };
  const auto step = [&](const MicroBatch& micro) {
    Task& task = trainer.task;
    findings.add(micro,
                 findings.needs_copy() ? task.evaluation_step(micro) : task.streamed_evaluation_step(micro, sink));
  };
  if (!for_each_batch(trainer, data, request, step)) return std::nullopt;

  Evaluated all = findings.combine(trainer.world);
  event.scores = std::move(all.record.scores);
  event.scores["samples"] = static_cast<double>(data->size());
  if (data->also_in_training() > 0) event.scores["also_in_training"] = static_cast<double>(data->also_in_training());
  if (!request.repeat) {
    if (findings.unlabelled() && trainer.world.is_main()) {
      log(Level::warning, concat("every ", split, " label is -100, so there are no metrics."));
    }
    trainer.seed_hooks(request.stage, Moment::after);
    trainer.call(&Callback::after_epoch, event);
  }
  all.record = {.split = split, .step = trainer.step, .epoch = trainer.epoch, .scores = std::move(event.scores)};
  return all;
}

at::Tensor predict(TrainerState& trainer, const DataPointer& data) {
  Event event = trainer.event(Stage::predict);
  trainer.call(&Callback::before_epoch, event);
  RowStore mine;
  for_each_batch(trainer, data, {.stage = Stage::predict}, [&](const MicroBatch& micro) {
    mine.add(micro.position, portable(trainer.task.prediction_step(micro), micro, "predictions"));
  });
  trainer.call(&Callback::after_epoch, event);
  return gather_for_metrics(trainer.world, mine.rows());
}

}  // namespace lockstep::detail
