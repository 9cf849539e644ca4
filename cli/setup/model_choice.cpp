#include <algorithm>

#include <lockstep/cli/options/training_options.h>
#include <lockstep/cli/setup/model_choice.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/models/tasks.h>

namespace lockstep::cli {
namespace {

// Exported models skip padding, so it is not the longest sample that counts.
int64_t usual_length(const Dataset& data) {
  const int64_t count = std::min<int64_t>(data.size(), 8);
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Batch batch = data.batch({.rows = std::array{i * data.size() / count}});
    if (batch.contains("input/batch")) {
      total += batch.at("input/batch").numel();
      continue;
    }
    total += batch.contains("mask") ? batch.at("mask").sum().item<int64_t>()
                                    : (batch.at("x").dim() > 1 ? batch.at("x").size(1) : 1);
  }
  return total / count;
}

}  // namespace

bool names_archive(const std::string& model) { return lowercase(model).ends_with(".pt2"); }

ModelChoice::ModelChoice(Options& options, const std::string& method)
    : task_(task_kind(options)), given_(model_option_values(options)), options_(given_) {
  options.assume("model", task_.default_model);
  name_ = options.text("model");
  if (names_archive(name_)) open_archive(options, method);
  if (!exported_ && method != "forward")
    throw InputError("--method is for exported models, and this run's is built in. Drop it.");
}

void ModelChoice::open_archive(Options& options, const std::string& method) {
  if (!given_.empty()) throw InputError("--model-option has no effect on an exported model. Drop it.");
  ExportedOptions how{.activation_checkpointing = options.flag("activation-checkpointing"),
                      .leave_weights_unread = true,
                      .method = method};
  if (const std::string passes = options.text("passes"); passes != "all")
    how.passes = split(passes == "none" ? "" : passes);
  const ExportedFacts& facts =
      exported_.emplace(options.path("model"), storage_type(chosen_precision(options)), how).facts();
  options.assume("normalize", "none");
  may_be_unchecked_ = options.given("unchecked-model") && options.flag("unchecked-model");
  if (facts.had_sync_batch_norm) options.assume("sync-batch-norm", "true");
  // A model that makes its own loss without labels needs none in the data either.
  const std::optional<ExportedTensor> labels = Wiring::labels_of(facts);
  const bool self_supervised = Wiring::returns_loss(facts) && !labels;
  if (self_supervised) options.assume("task", "autoencode");
  if (labels && !at::isIntegralType(labels->type, /*includeBool=*/true)) options.assume("task", "regress");
  task_ = method == "forward" ? task_kind(options) : TaskKind{.target = Target::values};
  if (!Wiring::returns_scores(facts) || (self_supervised && task_.target == Target::inputs))
    task_.default_metrics = "none";
}

bool ModelChoice::can_be_sharded() const {
  if (!exported_) return name_ == "transformer";
  const ExportedFacts& facts = exported_->facts();
  return !facts.writes_parameters && !facts.writes_buffers && !facts.gathers_rows;
}

SizedModel ModelChoice::sized(const ModelSize& size, const std::string& details) const {
  std::vector<std::string> words{concat("--model ", printable(name_))};
  for (const auto& [key, value] : given_) words.push_back(printable(concat("--model-option ", key, '=', value)));
  const char* recompute = exported_ ? "--activation-checkpointing" : "--model-option recompute=true";
  return {.size = size,
          .description = join(words, " ") + details,
          .can_be_sharded = can_be_sharded(),
          .recompute_flag = size.recomputed_activations > 0 ? recompute : ""};
}

void ModelChoice::load(World& world, const TrainerOptions& trainer) {
  if (exported_) {
    ModelSize size = exported_->size({}, 1);
    size.activations = size.recomputed_activations = size.chunked_scores = 0;
    require_room_to_train(world, sized(size, ""), job_shape(world, trainer));
  }
  load(world, trainer.sharding);
}

void ModelChoice::load(World& world, Sharding sharding) {
  is_sharded_ = sharding != Sharding::optimizer;
  if (!exported_) return;
  if (!is_sharded_) exported_->read_weights(world);
  const SlowPhase phase("trying the model");
  wiring_.emplace(*exported_, task_.target);
}

void ModelChoice::ask_of(DataOptions& data) {
  if (wiring_) {
    wiring_->ask_of(data);
    return;
  }
  data.needs = needs_of_model(name_, task_.target);
  data.scale_targets = true;
  if (task_.has_classes() && given_.contains("classes")) data.classes = options_.size("classes", 0);
  if (given_.contains("vocabulary")) data.vocabulary = options_.size("vocabulary", 0);
}

ModelShape ModelChoice::shape(const Preprocessing& learnt) const {
  ModelShape shape = ModelShape::of(learnt, task_.target);
  shape.leave_weights_unread = is_sharded_;
  if (wiring_ && task_.target == Target::next_token) shape.outputs = wiring_->outputs().value_or(shape.outputs);
  return shape;
}

Model ModelChoice::build(const Preprocessing& learnt) {
  if (!wiring_) return make_model(name_, options_, shape(learnt));
  if (!learnt.target_scaling.mean.empty()) {
    throw InputError(
        "the weights are those of a built-in model, for scaled targets. Take them alone with --init-partial.");
  }
  return wiring_->model();
}

Model ModelChoice::build(const World& world, const Data& data, const TrainerOptions& trainer) {
  ModelShape wanted = shape(data.preprocessing);
  wanted.require_room = [&](const ModelSize& size) {
    SizedModel model =
        sized(size, concat(" for samples of shape [", join(wanted.sample), "] and ", counted(wanted.outputs, "output"),
                           data.largest_rows.empty() ? "" : "; ", data.largest_rows));
    model.has_length = data.preprocessing.max_length > 0;
    JobShape job = job_shape(world, trainer);
    job.batch = std::min(job.batch, data.train->size());
    job.validates = data.valid != nullptr;
    require_room_to_train(world, model, job);
  };
  if (!wiring_) return make_model(name_, options_, wanted);
  wanted.require_room(wiring_->size(usual_length(*data.train)));
  return build(data.preprocessing);
}

ModelSize ModelChoice::size(const Preprocessing& learnt) {
  if (wiring_) return wiring_->size(learnt.sample_shape.front());
  return size_of_model(name_, options_, shape(learnt));
}

std::string ModelChoice::identity() const {
  return exported_ ? concat("the archive with digest ", exported_->facts().digest) : name_;
}

void ModelChoice::require_batch_sizes(World& world, const Data& data, const TrainerOptions& trainer) const {
  const Loader loader(world, data.train, trainer.loader);
  const auto require = [&](int64_t samples, int64_t batch, const char* purpose, const char* remedy) {
    for (const int64_t size : {std::min(samples, batch), samples % batch}) {
      if (size == 0 || wiring_->batch_sizes().admits(size)) continue;
      throw InputError(quote(name_), " was exported for micro-batches of ", wiring_->batch_sizes().describe(),
                       " samples, and ", purpose, " would give it ", size,
                       ". Export it with a dynamic batch size, as lockstep.export does; or ", remedy, ".");
    }
  };
  require(loader.global_batch(), loader.batch_size(), "training", "change --batch-size");
  const int64_t last = trainer.loader.drop_last ? 0 : loader.samples_per_epoch() % loader.global_batch();
  require(last, loader.batch_size(), "an epoch's last update", "pass --drop-last");
  for (const auto& part : {data.valid, data.test}) {
    require(part ? part->size() : 0, trainer.evaluation.batch_size.value_or(loader.batch_size()), "evaluation",
            "change --eval-batch-size");
  }
}

void ModelChoice::fit_to(World& world, const Data& data, const Task& task, TrainerOptions& trainer) const {
  const bool has_batch_norm = task.has_batch_norm();
  if (trainer.sync_batch_norm && !has_batch_norm) {
    throw InputError("--sync-batch-norm has no effect, as the model has no batch norm",
                     exported_
                         ? " that is whole and in training mode. Export it without decompositions, or drop the flag."
                         : ". The cnn has one with --model-option batch-norm=true.");
  }
  if (trainer.optimizer.reproducible && (has_batch_norm || (exported_ && exported_->facts().writes_parameters))) {
    throw InputError("--reproducible cannot cover ",
                     has_batch_norm ? "batch norm" : "a model that writes to its weights in forward",
                     ", as the result would depend on the rank count. Drop it, or change the model.");
  }
  if (!exported_) return;
  const ExportedFacts& facts = exported_->facts();
  trainer.optimizer.complex_pairs = facts.complex_weights;
  if (trainer.optimizer.reproducible && facts.gathers_rows)
    throw InputError("--reproducible cannot cover all_gather, as the result would depend on the rank count. Drop it.");
  if (trainer.max_steps != 0 && !facts.cannot_train.empty()) throw InputError(facts.cannot_train);
  if ((data.valid || data.test) && !facts.cannot_evaluate.empty()) throw InputError(facts.cannot_evaluate);
  if (!wiring_->has_scores() && !trainer.metrics.empty())
    throw InputError("the model returns no scores for the metrics. Pass --metrics none.");
  require_batch_sizes(world, data, trainer);
  const SlowPhase phase("trying the model");
  wiring_->check(data);

  if (facts.had_sync_batch_norm && trainer.sync_batch_norm)
    world.print("The model had SyncBatchNorm, so --sync-batch-norm is on.");
}

void ModelChoice::refuse_doubtful(World& world, const Data& data, const TrainerOptions& trainer) const {
  if (!exported_ || !wiring_) return;
  const ExportedFacts& facts = exported_->facts();
  if (!facts.from_companion && !may_be_unchecked_) {
    throw InputError(
        quote(name_), " was not compared with the model in Python, so a custom gradient, a hook or a branch ",
        "on self.training may be lost in it",
        facts.fixed_arguments.empty() ? "" : concat(" (fixed arguments: ", join(facts.fixed_arguments), ")"),
        ". Export it with lockstep.export, which checks; or pass --unchecked-model.");
  }
  if (!trainer.loader.global_batch || trainer.loader.batch_size || facts.gathers_rows) return;
  const SlowPhase phase("trying the model");
  if (!facts.writes_buffers && on_main(world, [&] { return wiring_->mixes_samples(*data.train) ? "yes" : ""; }).empty())
    return;
  throw InputError(
      quote(name_),
      facts.writes_buffers ? " changes a buffer in forward" : " has a loss that is no mean over single samples",
      ", so its result depends on the micro-batch, and with --global-batch alone that depends on the rank ",
      "count. Add --batch-size, to say how many samples meet; or for a loss over all, use lockstep.all_gather.");
}

}  // namespace lockstep::cli
