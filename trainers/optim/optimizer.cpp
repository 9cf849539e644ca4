#include <cmath>

#include <c10/util/ScopeExit.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/buffers/buffer_sync.h>
#include <lockstep/trainers/dispatch/attention_override.h>
#include <lockstep/trainers/dispatch/batch_dependent_writes.h>
#include <lockstep/trainers/dispatch/gemm_override.h>
#include <lockstep/trainers/gradients/grad_scaler.h>
#include <lockstep/trainers/optim/ema.h>
#include <lockstep/trainers/optim/lr_schedule.h>
#include <lockstep/trainers/optim/nonfinite_report.h>
#include <lockstep/trainers/optim/optimizer_checks.h>
#include <lockstep/trainers/optim/totals.h>
#include <lockstep/trainers/optim/update_parts.h>
#include <lockstep/trainers/optimizer.h>

namespace lockstep {
namespace {

using detail::Totals;

constexpr int64_t most_skips_in_a_row = 20;

/// What a step knows of the buffers that the passes have changed. If they are `watched`, it can have the passes redone.
enum class Buffers : uint8_t { unknown, watched, in_step };

detail::SelectedParameters prepare(World& world, const Weights& weights, const OptimizerOptions& options) {
  detail::validate(options);
  detail::SelectedParameters selected = detail::select_parameters(weights, options);
  detail::validate(options, selected.trained);
  replicate(world, weights);
  return selected;
}

// In fp16 the factor on the loss could itself overflow.
at::Tensor widened(const Loss& loss) {
  return at::isReducedFloatingType(loss.value.scalar_type()) ? loss.value.to(at::kFloat) : loss.value;
}

// Pooling by node would make the order of a sum depend on where the ranks are.
Communicator communicator_for(World& world, const OptimizerOptions& options) {
  if (options.reproducible && world.nodes() > 1 && world.device().is_cpu()) return {world, Transport::mpi};
  return Communicator(world);
}

}  // namespace

struct Optimizer::Parts {
  Parts(World& in_world, const Weights& of_model, OptimizerOptions chosen)
      : world(in_world),
        model(of_model),
        options(std::move(chosen)),
        selected(prepare(world, model, options)),
        communicator(communicator_for(world, options)),
        buckets(detail::make_update_parts(world, communicator, sharded, selected.trained, options)),
        buffers(std::in_place, world, communicator, model.buffers),
        rule(detail::make_update_rule(operands(), options, world.has_gpu())),
        loss_scale(options),
        totals(selected.trained.size()),
        steps(selected.trained.size()) {
    options.lr = rule->own_rate().value_or(options.lr);
    if (options.ema) average.emplace(weights, model.buffers, *options.ema);
    if (options.wire == Wire::bf16) detail::require_use_for_wire(world, gradients.values());
    if (rule->clips_on_device() && !options.reproducible && sharded == nullptr)
      clipper.emplace(communicator, options.clip);
  }

  World& world;
  Weights model;
  detail::ShardedWeights* sharded = detail::ShardedWeights::of(model);
  OptimizerOptions options;
  detail::SelectedParameters selected;
  Communicator communicator;
  detail::UpdateParts buckets;
  detail::WeightStore& weights = *buckets.weights;
  detail::GradientSink& gradients = *buckets.gradients;
  detail::GradientExchange& exchange = *buckets.exchange;
  std::optional<detail::BufferSync> buffers;
  bool forwards_in_turn = false;
  std::unique_ptr<detail::UpdateRule> rule;
  std::optional<detail::Ema> average;
  std::optional<detail::DeviceClipper> clipper;
  detail::GradScaler loss_scale;
  detail::Plateau plateau;
  detail::OperatorOverride gemm = detail::override_gemm();
  detail::OperatorOverride attention = detail::override_attention();
  detail::OperatorOverride refusal = world.size() > 1 ? detail::refuse_batch_dependent_writes() : nullptr;

  // Of the update in progress.
  detail::LossAccumulator losses_so_far;
  Totals totals;
  bool had_last_micro_batch = false;

  std::vector<int64_t> steps;  // Each parameter's own count.
  int64_t applied = 0;
  int64_t attempted = 0;
  int64_t skips_in_a_row = 0;

  detail::UpdateOperands operands() {
    return {.communicator = communicator, .weights = weights, .gradients = gradients.values()};
  }

  std::string algorithm() const {
    return options.torch_optimizer ? "a LibTorch optimizer" : detail::name_of(options.algorithm);
  }

  double scheduled(double rate) const {
    return detail::scheduled_rate(options.schedule, plateau, applied, rate, options.lr);
  }

  void require_reproducible_pass(bool communicates) const {
    const std::string changed = buffers->has_statistics_to_merge() ? "running_mean" : buffers->first_changed();
    if (communicates || !changed.empty()) {
      throw InputError(option("reproducible"), " cannot cover ",
                       communicates ? "a forward pass that communicates"
                                    : concat("the buffer ", quote(changed), ", which forward changes"),
                       ": as with batch norm, the result would depend on the rank count. Drop it.");
    }
  }

  // Returns the last of the scalars that the loss accumulator's were read with.
  double resolve_losses(const detail::ReadBack& scalars) {
    const std::vector<double> values = scalars.wait();
    losses_so_far.resolve(values);
    return values.back();
  }

  detail::ReadBack read_losses_and(const at::Tensor& last) {
    std::vector<at::Tensor> scalars = losses_so_far.scalars();
    scalars.push_back(last);
    return {scalars, communicator};
  }

  // The one small allreduce of an update. With a clipper, the losses and the norm are left for later.
  Scores sum_up() {
    if (!clipper) {
      const std::optional<double> prescribed = exchange.sum_of_squares();
      const at::Tensor squares = prescribed ? at::full({}, *prescribed, at::kDouble) : rule->sum_of_squares();
      totals[Totals::squares] = resolve_losses(read_losses_and(squares));
    }
    totals[Totals::passes_squared] = totals[Totals::passes] * totals[Totals::passes];
    std::ranges::copy(World::flags().cast_votes(), totals.flags().begin());
    for (size_t i = 0; i < steps.size(); ++i) totals.touched()[i] = gradients.touched(i) ? 1 : 0;

    const detail::InCollective activity("the allreduce of an update");
    Scores losses;
    if (clipper) {
      reduce(world, totals.values);
    } else {
      losses = losses_so_far.settle(world, totals.values);
    }
    World::flags().count_votes(totals.flags());
    return losses;
  }

  bool passes_were_equal() {
    return totals[Totals::passes] * totals[Totals::passes] == totals[Totals::passes_squared] * world.size();
  }

  detail::UpdatePlan plan_update(double gradient_scale) {
    detail::UpdatePlan plan{.parameters = std::vector<std::optional<detail::Coefficients>>(steps.size()),
                            .gradient_scale = gradient_scale,
                            .scheduled = [this](double rate) { return scheduled(rate); }};
    detail::Coefficients with = detail::constant_coefficients(options);
    with.gradient_scale = gradient_scale;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (totals.touched()[i] == 0) continue;
      with.lr = scheduled(selected.trained[i].lr);
      with.weight_decay = selected.trained[i].weight_decay;
      with.step = steps[i] + 1;
      plan.parameters[i] = with;
    }
    return plan;
  }

  // The device clips the update or skips it. The host waits only once it is queued, to learn which it was.
  Scores queue_update() {
    detail::UpdatePlan plan = plan_update(1);
    plan.decision =
        clipper->decide(detail::norm_of_own_slices(operands()), losses_so_far.losses(), totals[Totals::factors]);
    const detail::ReadBack scalars = read_losses_and(plan.decision->norm);
    rule->apply(plan);
    totals[Totals::squares] = std::pow(resolve_losses(scalars), 2);
    const detail::InCollective activity("the allreduce of an update");
    std::vector<double> nothing_else;
    return losses_so_far.settle(world, nothing_else);
  }

  void apply(double grad_norm, Buffers state) {
    if (std::ranges::none_of(totals.touched(), [](double votes) { return votes > 0; })) {
      throw JobError("on every rank, the loss of update ", attempted,
                     " depends on none of the optimizer's parameters. "
                     "Check for a detach() or a NoGradGuard, and that the optimizer has the right module.");
    }
    const double clipping = options.clip > 0 ? std::min(1.0, options.clip / (grad_norm + 1e-6)) : 1;
    detail::UpdatePlan plan = clipper ? detail::UpdatePlan() : plan_update(clipping / totals[Totals::factors]);
    if (average) average->join(plan, applied);
    if (clipper) {
      clipper->confirm();
      detail::blend_own_slices(operands(), plan);
    } else {
      rule->apply(plan);
    }
    for (size_t i = 0; i < steps.size(); ++i) steps[i] += totals.touched()[i] > 0 ? 1 : 0;
    weights.mark_changed();
    if (state == Buffers::unknown && passes_were_equal()) {
      buffers->broadcast_without_loss();
    } else {
      buffers->broadcast();
    }
    if (average) average->follow_buffers(plan);
    ++applied;
    skips_in_a_row = 0;
    loss_scale.count_good_update();
  }

  void handle_nonfinite(bool loss_is_finite) {
    if (loss_is_finite && loss_scale.back_off()) return;
    const std::string fault =
        concat("in update ", attempted, ", ", detail::describe_nonfinite(world, losses_so_far, operands()));
    if (options.on_nonfinite == OnNonfinite::stop) {
      throw JobError(fault, ". Check those samples, lower ", option("lr"), ", or pass ", option("on-nonfinite", "skip"),
                     ".");
    }
    if (++skips_in_a_row >= most_skips_in_a_row) {
      throw JobError(counted(skips_in_a_row, "update"), " in a row were not finite; ", fault,
                     ". Check the data, or lower ", option("lr"), ".");
    }
    if (world.is_main()) log(Level::warning, concat(fault, ". The update is skipped."));
  }

  // Nothing if the passes must be made again, in turn.
  std::optional<StepResult> step(Buffers state) {
    const detail::InPhase phase(detail::Phase::optimizer);
    const c10::AutoGradMode no_grad(false);
    const Autocast off(world.device(), Precision::fp32);
    const auto start_afresh = c10::make_scope_exit([&] { clear(); });
    detail::RunningStatistics::count_step();
    detail::require_still_frozen(selected);

    weights.reclaim();
    exchange.finish();
    totals[Totals::changed_buffers] = state == Buffers::watched && !buffers->first_changed().empty() ? 1 : 0;
    StepResult result{.losses = sum_up(), .lr = scheduled(options.lr), .loss_scale = loss_scale.scale()};
    result.weight = totals[Totals::weight];
    // A model may write to its weights in forward, and a rank with fewer passes has then missed a write.
    if (!passes_were_equal()) weights.even_out();
    if (totals[Totals::changed_buffers] > 0 && totals[Totals::passes] > 1) return std::nullopt;

    ++attempted;
    if (result.weight > 0) {
      if (clipper) result.losses = queue_update();
      loss_scale.learn(result.weight, std::max(1.0, totals[Totals::samples]));
      result.grad_norm = std::sqrt(totals[Totals::squares]) / totals[Totals::factors];
      const bool loss_is_finite = std::isfinite(result.losses.at("loss"));
      result.applied = loss_is_finite && std::isfinite(result.grad_norm);
      result.applied ? apply(result.grad_norm, state) : handle_nonfinite(loss_is_finite);
    }
    if (!result.applied) {
      buffers->undo_damage();
      buffers->broadcast();
    }
    // On a GPU a collective is only queued. If a peer froze now, the next wait would be where no watchdog sees it.
    const bool has_waited = clipper && result.weight > 0 && buffers->empty();
    if (world.size() > 1 && world.device().is_cuda() && !has_waited) communicator.synchronize();
    return result;
  }

  void clear() {
    gradients.clear();
    losses_so_far.clear();
    std::ranges::fill(totals.values, 0);
    had_last_micro_batch = false;
  }
};

Optimizer::Optimizer(World& world, const Weights& weights, OptimizerOptions options)
    : parts_(std::make_unique<Parts>(world, weights, std::move(options))) {}

Optimizer::~Optimizer() {
  for (const at::Tensor& leaf : parts_->selected.frozen_by_pattern) leaf.requires_grad_(true);
}

void Optimizer::backward(const Loss& loss, const MicroBatch& micro) {
  const detail::InPhase phase(detail::Phase::backward);
  Parts& self = *parts_;
  if (std::exchange(self.had_last_micro_batch, micro.last)) {
    throw Error(
        "backward was called again after the update's last micro-batch. Add up a micro-batch's losses for "
        "one call, and call step() after each update.");
  }
  self.losses_so_far.add(loss, micro.rows);
  const double factor = self.loss_scale.factor(loss.weight, micro.update_samples);
  self.totals.add(Totals::weight, loss.weight);
  self.totals.add(Totals::factors, factor);
  self.totals[Totals::samples] += micro.rows.empty() && !micro.equal_passes ? 1 : static_cast<double>(micro.size());
  self.totals[Totals::passes] += 1;
  // Where forward communicates, backward does too: every rank must take part, and buckets must not cut in.
  const bool communicates = micro.equal_passes || self.world.forward_communicates();
  if (self.options.reproducible) self.require_reproducible_pass(communicates);
  const Autocast off(self.world.device(), Precision::fp32);
  if (loss.weight != 0 || communicates) {
    self.gradients.backward(widened(loss), {.factor = factor,
                                            .keep_graph = loss.keep_graph,
                                            .sends = micro.last && !communicates && self.exchange.overlaps_backward(),
                                            .is_spare = loss.weight == 0 && micro.rows.empty()});
  }
  self.exchange.add_pass(micro);
  detail::RunningStatistics::count_pass();
}

void Optimizer::backward(const at::Tensor& loss, double weight, const MicroBatch& micro) {
  backward({.value = loss, .weight = weight}, micro);
}

void Optimizer::backward(const Loss& loss) {
  detail::activity().update = parts_->attempted + 1;
  backward(loss, {.update_samples = parts_->world.size(), .last = false});
}

void Optimizer::backward(const at::Tensor& loss, double weight) { backward({.value = loss, .weight = weight}); }

StepResult Optimizer::step() { return parts_->step(Buffers::unknown).value_or(StepResult()); }

StepResult descend(Optimizer& optimizer, const Update& update, const std::function<Loss(const MicroBatch&)>& loss_of) {
  Optimizer::Parts& self = *optimizer.parts_;
  const auto forward = [&](const MicroBatch& micro) {
    const Autocast autocast = optimizer.autocast();
    std::optional<detail::WeightCasts::Pass> casts;
    if (self.buckets.casts) casts.emplace(*self.buckets.casts);
    return loss_of(micro);
  };
  const auto backward = [&](const Loss& loss, const MicroBatch& micro) { optimizer.backward(loss, micro); };
  // Passes that wait for each other cannot take turns.
  const bool may_take_turns = self.world.size() > 1 && !self.world.forward_communicates() && self.sharded == nullptr &&
                              std::ranges::none_of(update.micro_batches(), &MicroBatch::equal_passes);
  if (may_take_turns) self.buffers->remember();
  if (!may_take_turns || !self.forwards_in_turn) {
    for (const MicroBatch& micro : update) backward(forward(micro), micro);
    if (const auto result = self.step(may_take_turns ? Buffers::watched : Buffers::unknown)) return *result;
    self.forwards_in_turn = true;
  }
  // No bucket leaves early, as other ranks may still be at their forward passes.
  self.buffers->run_in_turn(update, forward, [&](const Loss& loss, MicroBatch micro) {
    micro.last = micro.last && !self.exchange.overlaps_backward();
    backward(loss, micro);
  });
  return self.step(Buffers::in_step).value_or(StepResult());
}

void Optimizer::keep_in_step(const NamedTensors& buffers) {
  parts_->buffers.emplace(parts_->world, parts_->communicator, buffers);
}

Autocast Optimizer::autocast() const { return {parts_->world.device(), parts_->options.precision}; }

void Optimizer::observe(double value, Direction direction) {
  if (parts_->options.schedule.shape != Schedule::Shape::plateau) return;
  parts_->plateau.observe(parts_->options.schedule, broadcast_object(parts_->world, value), direction);
}

double Optimizer::lr() const { return parts_->scheduled(parts_->options.lr); }
int64_t Optimizer::updates_applied() const { return parts_->applied; }
std::string Optimizer::backend() const { return std::string(parts_->communicator.backend()); }
bool Optimizer::has_average() const { return parts_->average.has_value(); }

std::vector<ParameterInfo> Optimizer::parameters() const {
  std::vector<ParameterInfo> all;
  for (const bool trainable : {true, false}) {
    for (const detail::Parameter& parameter : trainable ? parts_->selected.trained : parts_->selected.frozen) {
      all.push_back({.name = parameter.name(),
                     .shape = parameter.tensor().sizes().vec(),
                     .elements = parameter.tensor().numel(),
                     .trainable = trainable,
                     .lr = parts_->options.torch_optimizer ? parts_->options.lr : parameter.lr,
                     .weight_decay = parameter.weight_decay});
    }
  }
  return all;
}

TensorMap Optimizer::average() {
  if (!parts_->average) throw Error("this optimizer keeps no average. Set OptimizerOptions::ema.");
  TensorMap weights = parts_->model.all();
  for (auto& [name, tensor] : weights) tensor = tensor.detach();
  if (parts_->applied > 0) parts_->average->gather_into(weights);
  return weights;
}

void Optimizer::save(StateWriter& state) const {
  const Parts& self = *parts_;
  state.put("algorithm", self.algorithm());
  state.put("applied", self.applied);
  state.put("attempted", self.attempted);
  state.put("skips_in_a_row", self.skips_in_a_row);
  state.put("forwards_in_turn", self.forwards_in_turn);
  state.put("trained", std::to_string(self.steps.size()));
  for (size_t i = 0; i < self.steps.size(); ++i) state.put("step/" + self.selected.trained[i].name(), self.steps[i]);
  state.put_part("plateau", self.plateau);
  state.put("averages", self.average ? "kept" : "");
  self.rule->save(state);
  state.put_part("loss_scale", self.loss_scale);
  if (self.average) state.put_part("ema", *self.average);
}

void Optimizer::load(StateReader& state) {
  Parts& self = *parts_;
  state.expect("algorithm", self.algorithm(), option("optimizer"));
  state.expect("trained", std::to_string(self.steps.size()), "the number of trained tensors");
  state.expect("averages", self.average ? "kept" : "",
               concat("the average of the weights (", option("ema-decay"), ")"));
  self.applied = state.integer("applied");
  self.attempted = state.integer("attempted");
  self.skips_in_a_row = state.integer("skips_in_a_row");
  self.forwards_in_turn = state.has("forwards_in_turn") && state.integer("forwards_in_turn") != 0;
  for (size_t i = 0; i < self.steps.size(); ++i)
    self.steps[i] = state.integer("step/" + self.selected.trained[i].name());
  state.read_part("plateau", self.plateau);
  self.rule->load(state);
  state.read_part("loss_scale", self.loss_scale);
  if (self.average) state.read_part("ema", *self.average);
  state.afterwards([&self] { self.buffers->start_afresh(); });
}

}  // namespace lockstep
