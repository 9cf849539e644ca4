#include <algorithm>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/run_log.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/supervision.h>
#include <lockstep/trainers/loop/evaluator.h>
#include <lockstep/trainers/loop/fit.h>
#include <lockstep/trainers/loop/run_summary.h>
#include <lockstep/trainers/loop/save_interval.h>
#include <lockstep/trainers/loop/trainer_checks.h>
#include <lockstep/trainers/parameters/weight_swap.h>
#include <lockstep/trainers/reporting/startup_banner.h>
#include <lockstep/trainers/resume/saved_settings.h>

namespace lockstep::detail {
namespace {

// Named optimizers log under their names; the first also gives the plain `loss`, `lr` and `grad_norm`.
Scores scores_of(const StepResults& results) {
  Scores scores;
  for (const auto& [name, result] : results) {
    Scores own = result.losses;
    own.insert({{"lr", result.lr}, {"grad_norm", result.grad_norm}});
    if (result.loss_scale != 1) own["loss_scale"] = result.loss_scale;
    if (results.size() > 1) {
      for (const auto& [key, value] : own) scores[concat(name, '/', key)] = value;
      std::erase_if(own, [](const auto& entry) {
        return entry.first != "loss" && entry.first != "lr" && entry.first != "grad_norm";
      });
    }
    scores.merge(own);
  }
  return scores;
}

// Until one has been timed: the weights, two moments and a best copy, at 200 MB a second.
double guess_save_seconds(const Weights& weights) {
  double bytes = 0;
  for (const auto& [name, tensor] : weights.parameters) bytes += static_cast<double>(tensor.nbytes());
  return 4 * bytes / 200e6;
}

}  // namespace

Fit::Fit(TrainerState& trainer, const DataPointer& train, const DataPointer& valid)
    : trainer_(trainer),
      world_(trainer.world),
      options_(trainer.options),
      valid_(options_.evaluation.every.unit == Every::Unit::never ? nullptr : valid),
      loader_(world_, train, options_.loader),
      early_stopping_(world_, trainer.weights, options_.monitor, monitored_direction(options_)),
      evaluation_owed_(options_.evaluation.before_training) {
  validate_for_fit(options_, valid != nullptr);
  // With only a global batch, the micro-batch depends on the rank count, and so would its statistics.
  syncs_unasked_ = !options_.sync_batch_norm && options_.loader.global_batch && !options_.loader.batch_size &&
                   trainer.task.has_batch_norm();
  if (options_.sync_batch_norm || syncs_unasked_) sync_batch_norm_.emplace(world_);
  if (trainer.task.gathers_rows()) row_gathering_.emplace(world_);
  if (const auto& supervision = Supervision::of_process()) loader_.plan_for(supervision->first_ranks);
  if (options_.optimizers.empty()) add_optimizer("", trainer.weights, options_.optimizer);
  for (const auto& [module, own_options] : options_.optimizers) {
    Weights weights;
    weights.add(module, trainer.task.weights(module));
    add_optimizer(module, weights, own_options);
  }
  if (options_.frozen_weights_are_constant) constant_weights_ = trainer.weights.frozen();
  if (options_.optimizers.empty()) return;
  for (auto& [name, optimizer] : optimizers_) optimizer.keep_in_step(trainer.weights.buffers);
  buffers_.emplace(world_, buffer_communicator_.emplace(world_), trainer.weights.buffers);
}

void Fit::add_optimizer(const std::string& name, const Weights& weights, OptimizerOptions options) {
  options.precision = options_.precision;
  if (!options.schedule.updates) options.schedule.updates = UpdateCount([this] { return last_step(); });
  optimizers_.try_emplace(name, world_, weights, std::move(options));
}

void Fit::resume(Checkpointer* checkpointer) {
  checkpointer_ = checkpointer;
  if (checkpointer == nullptr) return;
  if (valid_ && world_.is_main())
    valid_fingerprint_ = concat(counted(valid_->size(), "sample"), ' ', valid_->fingerprint());
  // In the order of their messages' worth: what users typed, then the data, then shapes.
  checkpointer->add("trainer", *this);
  checkpointer->add("loader", loader_);
  checkpointer->add("model", trainer_.weights, constant_weights_);
  for (auto& [name, optimizer] : optimizers_)
    checkpointer->add(name.empty() ? "optimizer" : "optimizer." + name, optimizer);
  checkpointer->add("best", early_stopping_);
  checkpointer->add("log", trainer_.reporter);
  checkpointer->add("task", trainer_.task);
  for (size_t i = 0; i < options_.callbacks.size(); ++i)
    checkpointer->add(concat("callback.", i), *options_.callbacks[i]);

  const std::string& resume = options_.output.resume;
  if (resume != "never") resumed_from_ = resume == "auto" ? checkpointer->restore() : checkpointer->restore(resume);
  if (loader_.updates_done() > last_step()) {
    throw InputError("the run in ", quote(trainer_.reporter.path().string()), " has made ",
                     counted(loader_.updates_done(), "update"), ", more than the ", last_step(), " asked for. Raise ",
                     option("epochs"), " or ", option("max-steps"), ", or use another ", option("output"), " folder.");
  }
  unsaved_ = !resumed_from_ || resume != "auto";
  last_saved_ = resumed_from_;
}

void Fit::run() {
  begin();
  Flags& flags = World::flags();
  const auto leaving = [&] { return flags.agreed(Flag::leave); };
  if (evaluation_owed_) validate(Interruptible::yes);
  while (!over() && !leaving()) {
    update();
    if (valid_ && due(options_.evaluation.every, evaluation_timer_)) validate(Interruptible::yes);
    if (const Every& every = options_.output.checkpoint_every; due(every, checkpoint_timer_)) {
      checkpoint(save_asked_ && every.unit == Every::Unit::epochs && !on_schedule(every) && !over() && !leaving()
                     ? Interim::yes
                     : Interim::no);
    }
    ask_for_checkpoint_by_the_clock();
    if (flags.take(Flag::save_failed) && checkpointer_ != nullptr) checkpointer_->wait();
  }
  progress_.reset();
  deadline_.reset();
  if (leaving() && (!over() || evaluation_owed_)) leave();
  finish();
}

int64_t Fit::last_step() const { return options_.max_steps.value_or(options_.epochs * loader_.updates_per_epoch()); }

bool Fit::over() const { return trainer_.step >= last_step() || stop_requested_ || early_stopping_.out_of_patience(); }

// Clocks differ, so rank 0 raises a flag when the time is up, and all act on it an update later.
bool Fit::due(const Every& every, Timer& timer) const {
  if (every.unit == Every::Unit::seconds && world_.is_main() && now_seconds() - timer.since >= every.count) {
    timer.since = now_seconds();
    World::flags().raise(timer.flag);
  }
  return World::flags().take(timer.flag) || on_schedule(every);
}

bool Fit::on_schedule(const Every& every) const {
  if (every.unit != Every::Unit::updates && every.unit != Every::Unit::epochs) return false;
  const int64_t period = every.unit == Every::Unit::epochs ? loader_.updates_per_epoch() : 1;
  return trainer_.step % (static_cast<int64_t>(every.count) * period) == 0;
}

std::optional<double> Fit::seconds_between_saves() const {
  const Every::Unit unit = options_.output.checkpoint_every.unit;
  const double last = checkpointer_->last_save_seconds();
  // An epoch may take days. So a kill costs at most a quarter of the time so far, within these bounds, unless saving is
  // so slow that it would take more than a twentieth of the time.
  if (unit == Every::Unit::epochs) return std::max(std::clamp((now_seconds() - started_) / 4, 10.0, 600.0), 20 * last);
  if (unit != Every::Unit::automatic || checkpointer_->is_saving()) return std::nullopt;
  if (last == 0) return std::max(1.0, unmeasured_save_seconds_);
  // Writing in the background takes its time from the cores that compute, unless a GPU does.
  const bool takes_cores = world_.device().is_cpu() && !trainer_.sharded;
  const double cost = last_pause_ + (takes_cores ? checkpointer_->last_save_cpu_seconds() / world_.threads() : 0);
  const std::optional<Supervision>& supervision = Supervision::of_process();
  if (!supervision) return save_interval(cost, 0, 0);
  return save_interval(cost, supervision->failures, supervision->seconds + now_seconds() - started_);
}

void Fit::ask_for_checkpoint_by_the_clock() {
  const std::optional<double> interval =
      checkpointer_ != nullptr && world_.is_main() ? seconds_between_saves() : std::nullopt;
  if (interval && now_seconds() - checkpoint_timer_.since >= *interval && !std::exchange(save_asked_, true))
    World::flags().raise(Flag::save);
}

// They must give this run again, on any rank count where that can be had.
Settings Fit::settings_to_record() const {
  Settings settings = options_.output.settings;
  settings.erase("accumulate");
  settings["batch-size"] = std::to_string(loader_.batch_size());
  settings["global-batch"] = std::to_string(loader_.global_batch());
  const int64_t round = loader_.batch_size() * world_.size();
  if ((sync_batch_norm_ || row_gathering_) && round >= loader_.global_batch()) {
    settings.erase("batch-size");
  } else if (sync_batch_norm_ && loader_.global_batch() % round == 0) {
    settings.erase("global-batch");
    settings["accumulate"] = std::to_string(loader_.global_batch() / round);
  }
  return settings;
}

void Fit::begin() {
  if (sync_batch_norm_ && !resumed_from_) require_synced_update(options_.loader, world_.size());
  if (row_gathering_ && loader_.batch_size() * world_.size() < loader_.global_batch()) {
    throw InputError("the model's all_gather needs all ", loader_.global_batch(),
                     " samples of an update at once, so it cannot ", "cover accumulation. Give ",
                     option("global-batch"), " with neither ", option("batch-size"), " nor ", option("accumulate"),
                     "; for less memory, use more ranks or ", option("activation-checkpointing"), ".");
  }
  // Requests that an earlier run of this process left behind are not for this one.
  agree_flags(world_);
  for (const Flag stale : {Flag::stop, Flag::save, Flag::evaluate, Flag::save_failed}) World::flags().take(stale);
  if (stop_on_its_way_) World::flags().raise(Flag::stop);
  trainer_.step = last_update_.step;
  trainer_.epoch = last_update_.epoch;
  trainer_.batch_size = row_gathering_ ? loader_.global_batch() : loader_.batch_size();

  Settings settings = settings_to_record();
  if (checkpointer_ != nullptr) {
    settings["output"] = std::filesystem::absolute(trainer_.reporter.path()).lexically_normal().string();
    checkpointer_->describe(settings);
  }
  trainer_.reporter.begin(settings, trainer_.step);
  const auto& best = early_stopping_.best();
  trainer_.reporter.note(start_line({.step = trainer_.step,
                                     .resumed = resumed_from_.has_value(),
                                     .last_step = last_step(),
                                     .best_step = best ? std::optional(best->step) : std::nullopt,
                                     .monitor = options_.monitor.name,
                                     .device = world_.device().is_cuda() ? "cuda" : "cpu",
                                     .hosts = world_.hosts()}));
  print_startup_banner(world_, {.optimizers = optimizers_,
                                .loader = loader_,
                                .updates = last_step(),
                                .resumed_from = resumed_from_,
                                .output = trainer_.reporter.path()});
  if (syncs_unasked_) world_.print("Batch norm takes its statistics over the global batch.");
  if (checkpointer_ != nullptr) deadline_.emplace(world_, options_.time_limit_seconds);
  unmeasured_save_seconds_ = guess_save_seconds(trainer_.weights);
  if (world_.is_main()) progress_.emplace(trainer_.step, last_step());
  if (world_.is_main()) restart_log_.emplace(trainer_.reporter, trainer_.step, world_.nodes());
  started_ = evaluation_timer_.since = checkpoint_timer_.since = now_seconds();
  if (options_.output.trace) {
    world_.barrier();
    start_trace();
  }
}

void Fit::update() {
  step_timer_.start_update();
  const Update update = loader_.next();
  trainer_.epoch = update.epoch + 1;
  trainer_.seed_hooks(Stage::train, Moment::before);
  Event event = trainer_.event(Stage::train);
  if (update.index % loader_.updates_per_epoch() == 0) trainer_.call(&Callback::before_epoch, event);
  trainer_.call(&Callback::before_step, event);

  const StepResults results = [&] {
    const InPhase phase(Phase::forward);  // All of a task's own update that is no other phase.
    return trainer_.task.update(update, optimizers_);
  }();
  if (std::ranges::none_of(results, [](const auto& entry) { return entry.second.applied; })) ++skipped_;
  if (buffers_) buffers_->broadcast();
  event.step = ++trainer_.step;
  trainer_.seed_hooks(Stage::train, Moment::after);
  event.scores = scores_of(results);
  trainer_.call(&Callback::after_step, event);
  last_update_ = {.split = "train", .step = trainer_.step, .epoch = trainer_.epoch, .scores = event.scores};
  if (update.ends_epoch) trainer_.call(&Callback::after_epoch, event);

  // A flag that a task's own hook raises travels with the next update, which costs nothing.
  if (!options_.callbacks.empty() || results.empty()) agree_flags(world_);
  stop_requested_ = World::flags().take(Flag::stop);
  unsaved_ = true;
  const double seconds = step_timer_.end_update(update);
  if (deadline_) {
    // At worst the flag waits for two updates, and the last save for one in progress; then the weights are written.
    const double measured = checkpointer_->last_save_seconds();
    deadline_->allow((2 * seconds) + (3 * (measured > 0 ? measured : unmeasured_save_seconds_)));
  }

  const bool logged = trainer_.step % options_.output.log_every == 0;
  if (logged) log_update();
  if (step_timer_.has_doubled() && trainer_.reporter.writes())
    trainer_.reporter.note(phases_line(trainer_.step, step_timer_.phases_by_rank(world_)));
  if (restart_log_) restart_log_->after_update(trainer_.step);
  if (progress_) progress_->advance(last_update_, update.samples, logged);
}

void Fit::log_update() {
  trainer_.reporter.record(last_update_);
  const std::optional<double> speed = step_timer_.lap();
  if (speed && world_.is_main()) trainer_.reporter.note(speed_line(trainer_.step, *speed));
}

TensorMap Fit::averaged_weights() {
  TensorMap averaged;
  for (auto& [name, optimizer] : optimizers_) {
    if (optimizer.has_average()) averaged.merge(optimizer.average());
  }
  return averaged;
}

void Fit::validate(Interruptible interruptible) {
  evaluation_owed_ = true;
  if (interruptible == Interruptible::yes && World::flags().agreed(Flag::leave)) return;
  // Hooks may keep state about a validation. If so, it can only be given up for a checkpoint from before it.
  bool may_give_up = interruptible == Interruptible::yes && options_.evaluation.interruptible;
  if (interruptible == Interruptible::yes && !may_give_up && deadline_ &&
      broadcast_object(world_, deadline_->is_within(2 * longest_validation_.value_or(HUGE_VAL)))) {
    checkpoint(on_schedule(options_.output.checkpoint_every) ? Interim::no : Interim::yes);
    may_give_up = true;
  }
  const InPhase phase(Phase::evaluation);
  const double started = now_seconds();
  // It works on copies, as a model may write to its weights in forward. One that shares them has promised not to.
  const bool shared = trainer_.sharded || (options_.optimizers.empty() && options_.optimizer.share_weights);
  TensorMap copies = options_.evaluation.use_ema ? averaged_weights() : TensorMap();
  if (!shared) copies.merge(trainer_.weights.mapped([](const at::Tensor& tensor) { return tensor.clone(); }));
  std::optional<WeightSwap> swap(std::in_place, trainer_.weights, copies);

  const std::optional<Evaluated> found = evaluate(trainer_, valid_, {.interruptible = may_give_up});
  if (!found) return;
  longest_validation_ = std::max(longest_validation_.value_or(0), now_seconds() - started);
  trainer_.reporter.record(found->record);
  Weights changing = trainer_.weights;
  std::erase_if(changing.parameters, [&](const auto& each) { return constant_weights_.contains(each.first); });
  const double monitored = early_stopping_.judge(found->record, changing);
  swap.reset();
  if (const auto& best = early_stopping_.best(); best && best->step == trainer_.step)
    trainer_.reporter.note(best_line(trainer_.step));
  for (auto& [name, optimizer] : optimizers_) optimizer.observe(monitored, monitored_direction(options_));
  agree_flags(world_);
  stop_requested_ = World::flags().take(Flag::stop) || stop_requested_;
  evaluated_at_ = trainer_.step;
  evaluation_owed_ = false;
  unsaved_ = true;
}

void Fit::checkpoint(Interim interim) {
  if (checkpointer_ == nullptr || !unsaved_) return;
  const InPhase phase(Phase::checkpoint);
  const double started = now_seconds();
  // A stop that would have travelled with the next update must not act sooner because of a save.
  agree_flags(world_);
  stop_on_its_way_ = World::flags().agreed(Flag::stop);
  if (const auto& best = early_stopping_.best()) checkpointer_->spare(best->step);
  World::flags().take(Flag::save);
  const double agreed = now_seconds();
  checkpointer_->save(trainer_.step, interim);
  last_pause_ = now_seconds() - agreed;
  if (interim == Interim::yes && save_asked_) world_.print("Saving update ", trainer_.step, ".");
  saved_before_ = std::exchange(last_saved_, trainer_.step);
  checkpoint_timer_.since = started;
  unsaved_ = save_asked_ = false;
  step_timer_.add_checkpoint_pause(now_seconds() - started);
}

// The checkpoint comes before the closing log line and validation. So a run that is later made longer is the same
// as one that was that long from the start.
void Fit::finish() {
  const bool early = trainer_.step < last_step();
  if (options_.output.checkpoint_every.unit != Every::Unit::never) checkpoint();
  if (trainer_.step > 0 && skipped_ == trainer_.step) {
    throw JobError("all ", counted(skipped_, "update"),
                   " were skipped, so nothing was learnt. Check that the labels "
                   "are not all -100, and that the loss is finite.");
  }
  if (trainer_.step % options_.output.log_every != 0) log_update();
  if (valid_ && evaluated_at_ != trainer_.step) validate(Interruptible::no);
  report(early ? "early-stopped" : "finished");

  const TensorMap chosen = early_stopping_.best() ? early_stopping_.best_weights()
                                                  : (options_.evaluation.use_ema ? averaged_weights() : TensorMap());
  if (checkpointer_ != nullptr) checkpointer_->wait();
  world_.barrier();
  optimizers_.clear();  // Frees their state, and gives each rank its own weights again.
  world_.barrier();
  const TensorMap live = trainer_.weights.all();
  for (const auto& [name, values] : chosen) own_piece(live.at(name)).values.copy_(own_piece(values).values);
}

void Fit::leave() {
  World::flags().take(Flag::leave);
  if (checkpointer_ == nullptr)
    throw Interrupted("Stopped after update ", trainer_.step, ". With no output folder, nothing is saved.");
  // mpirun kills its ranks a second after Ctrl-C, so this may be the last word.
  const std::optional<int64_t> kept = checkpointer_->is_saving() ? saved_before_ : last_saved_;
  world_.print("Leaving after update ", trainer_.step, ". If the save is cut short, ",
               kept ? concat("the checkpoint of update ", *kept, " is kept.") : "there is no checkpoint yet.");
  checkpoint();
  checkpointer_->wait();
  report("interrupted");
  trainer_.reporter.write_summary();
  // A supervisor may start the job again itself.
  if (Supervision::of_process()) throw Interrupted("Saved after update ", trainer_.step, ".");
  const auto& command = options_.output.resume_command;
  throw Interrupted("Saved after update ", trainer_.step, ". To go on, run ",
                    command ? concat("\n  ", command(trainer_.reporter.path())) : "the program again.");
}

void Fit::report(const std::string& status) {
  Reporter& reporter = trainer_.reporter;
  const auto write = [&](const char* name, TensorMap instead_of_last) {
    instead_of_last.merge(trainer_.weights.all());
    reporter.write_weights(name, instead_of_last);
  };
  write("last", {});
  if (early_stopping_.best()) write("best", early_stopping_.best_weights());
  if (TensorMap averaged = reporter.writes() ? averaged_weights() : TensorMap(); !averaged.empty())
    write("ema", std::move(averaged));
  summarise(trainer_, {.status = status,
                       .optimizers = optimizers_,
                       .step_timer = step_timer_,
                       .global_batch = loader_.global_batch(),
                       .skipped = skipped_,
                       .resumed_from = resumed_from_,
                       .best = early_stopping_.best()});
}

void Fit::save(StateWriter& state) const {
  save_settings(state, options_);
  state.put("last_update", to_lines({last_update_}));
  state.put("evaluated_at", evaluated_at_);
  state.put("valid_data", valid_fingerprint_);
  state.put("evaluation_owed", evaluation_owed_);
  state.put("skipped", skipped_);
  state.put("synced_batch_norm", sync_batch_norm_.has_value());
  state.put("stop_requested", stop_requested_);
  state.put("stop_on_its_way", stop_on_its_way_);
}

void Fit::load(StateReader& state) {
  expect_identity(state, options_);
  // The run goes on as it was. One that has no such entry synced only if it was asked to.
  const bool synced = state.has("synced_batch_norm") ? state.integer("synced_batch_norm") != 0
                                                     : state.text("tuning/--sync-batch-norm") == "on";
  if (!options_.sync_batch_norm) {
    syncs_unasked_ = synced && trainer_.task.has_batch_norm() && state.text("tuning/--sync-batch-norm") == "off";
    if (!synced || !syncs_unasked_) sync_batch_norm_.reset();
    if (syncs_unasked_ && !sync_batch_norm_) sync_batch_norm_.emplace(world_);
  }
  if (sync_batch_norm_ && trainer_.sharded)
    state.refuse_because(concat("it has synced batch norm, which ", option("sharding"), " cannot cover"));
  last_update_ = from_lines(state.text("last_update")).at(0);
  evaluated_at_ = state.integer("evaluated_at");
  if (evaluated_at_ >= 0) {
    const std::string saved = state.text("valid_data");
    const bool is_same = valid_ && world_.is_main() && valid_->had_fingerprint(saved.substr(saved.rfind(' ') + 1));
    state.expect("valid_data", is_same ? saved : valid_fingerprint_, "the validation data");
  }
  evaluation_owed_ = state.integer("evaluation_owed") != 0 && valid_;
  skipped_ = state.integer("skipped");
  stop_on_its_way_ = state.integer("stop_on_its_way") != 0;
  stop_requested_ = state.integer("stop_requested") != 0;
  trainer_.step = last_update_.step;
  // After the other parts have loaded, as their own complaints are more to the point.
  state.afterwards(
      [this, state] { check_changes(world_, state, options_, over() ? UpdatesLeft::none : UpdatesLeft::some); });
}

}  // namespace lockstep::detail
