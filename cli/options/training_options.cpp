#include <algorithm>

#include <lockstep/cli/options/training_options.h>
#include <lockstep/io/tensorboard.h>
#include <lockstep/runtime/supervision.h>

namespace lockstep::cli {
namespace {

using Shape = Schedule::Shape;

Every every(Options& options, const std::string& name) {
  const std::string text = options.text(name);
  if (text == "never") return Every::never();
  if (text == "auto" && name == "checkpoint-every") return Every::automatic();
  if (text == "epoch") return Every::epochs(1);
  const size_t unit = std::min(text.find("epoch"), text.size());
  const int64_t count = parse_integer(trim(text.substr(0, unit))).value_or(0);
  if (count > 0 && unit == text.size()) return Every::updates(count);
  if (count > 0 && (text.ends_with("epoch") || text.ends_with("epochs"))) return Every::epochs(count);
  if (const double seconds = parse_duration(text).value_or(0); seconds > 0) return Every::seconds(seconds);
  options.refuse(name, "a count of updates, epoch, 3epochs, a time such as 15min, or never");
}

std::map<int64_t, double> milestones(Options& options) {
  std::map<int64_t, double> factors;
  for (const std::string& entry : split(options.text("milestones"))) {
    const std::vector<std::string> parts = split(entry, ':');
    const auto update = parts.size() == 2 ? parse_integer(parts[0]) : std::nullopt;
    const auto factor = parts.size() == 2 ? parse_number(parts[1]) : std::nullopt;
    if (!update || !factor || !factors.emplace(*update, *factor).second)
      options.refuse("milestones", "like 1000:0.1,2000:0.01");
  }
  return factors;
}

Schedule schedule(Options& options) {
  // Transformers' names.
  options.respell("schedule", {"constant_with_warmup"}, "constant");
  options.respell("schedule", {"cosine_with_restarts", "cosine-with-restarts"}, "cosine-restarts");
  options.respell("schedule", {"reduce_lr_on_plateau", "reduce-on-plateau"}, "plateau");
  Schedule chosen{.shape = options.choice<Shape>("schedule", {{"constant", Shape::constant},
                                                              {"linear", Shape::linear},
                                                              {"cosine", Shape::cosine},
                                                              {"cosine-restarts", Shape::cosine_restarts},
                                                              {"polynomial", Shape::polynomial},
                                                              {"piecewise", Shape::piecewise},
                                                              {"plateau", Shape::plateau}}),
                  .warmup = options.number("warmup")};
  if (chosen.shape == Shape::cosine_restarts) chosen.cycles = options.integer("cycles");
  if (chosen.shape == Shape::polynomial) chosen.power = options.number("power");
  if (chosen.shape == Shape::polynomial || chosen.shape == Shape::plateau)
    chosen.min_lr = options.optional_number("min-lr");
  if (chosen.shape == Shape::piecewise) chosen.factors = milestones(options);
  if (chosen.shape == Shape::plateau) {
    chosen.plateau_factor = options.number("plateau-factor");
    chosen.plateau_patience = options.integer("plateau-patience");
  }
  return chosen;
}

ParameterGroup parameter_group(const Given& rule) {
  const size_t colon = rule.text.rfind(':');
  ParameterGroup group{.pattern = rule.text.substr(0, colon)};
  const std::vector<std::string> settings = split(colon == std::string::npos ? "" : rule.text.substr(colon + 1));
  bool valid = !settings.empty();
  for (const std::string& setting : settings) {
    const std::vector<std::string> parts = split(setting, '=');
    valid = valid && parts.size() == 2 && (parts[0] == "lr" || parts[0] == "weight-decay") && parse_number(parts[1]);
    if (valid) (parts[0] == "lr" ? group.lr : group.weight_decay) = parse_number(parts[1]);
  }
  if (!valid)
    throw InputError(rule.place, " must be like 'layers.0.*:lr=0.01,weight-decay=0', but is ", quote(rule.text), ".");
  return group;
}

OptimizerOptions optimizer_options(Options& options, Precision precision) {
  OptimizerOptions chosen{
      .algorithm = options.choice<Algorithm>("optimizer", {{"adamw", Algorithm::adamw},
                                                           {"adam", Algorithm::adam},
                                                           {"sgd", Algorithm::sgd},
                                                           {"adagrad", Algorithm::adagrad},
                                                           {"rmsprop", Algorithm::rmsprop}}),
      .lr = options.number("lr"),
      .weight_decay = options.number("weight-decay"),
      .momentum = options.number("momentum"),
      .nesterov = options.flag("nesterov"),
      .beta1 = options.optional_number("beta1"),
      .beta2 = options.optional_number("beta2"),
      .eps = options.optional_number("eps"),
      .clip = options.number("clip"),
      .schedule = schedule(options),
      .on_nonfinite =
          options.choice<OnNonfinite>("on-nonfinite", {{"stop", OnNonfinite::stop}, {"skip", OnNonfinite::skip}}),
      .bucket_bytes = options.given("bucket-size") ? std::optional(options.bytes("bucket-size")) : std::nullopt,
      .wire = options.choice<Wire>("wire", {{"exact", Wire::exact}, {"bf16", Wire::bf16}}),
      .reproducible = options.flag("reproducible")};
  for (const Given& rule : options.repeated("group")) chosen.groups.push_back(parameter_group(rule));
  for (const Given& patterns : options.repeated("freeze"))
    std::ranges::copy(split(patterns.text), std::back_inserter(chosen.freeze));
  if (const auto decay = options.optional_number("ema-decay", "off")) {
    chosen.ema = {.decay = *decay, .after = options.integer("ema-after"), .every = options.integer("ema-every")};
  }
  if (precision == Precision::fp16) {
    chosen.loss_scale = {.initial = options.number("loss-scale"),
                         .growth = options.number("loss-scale-growth"),
                         .backoff = options.number("loss-scale-backoff"),
                         .interval = options.integer("loss-scale-interval")};
  }
  return chosen;
}

std::vector<Metric> metrics(Options& options, const TaskKind& task) {
  options.assume("metrics", task.default_metrics);
  std::vector<std::string> names = split(options.text("metrics"));
  std::erase(names, "none");
  const std::string monitored = options.text("monitor");
  if (monitored != "loss" && std::ranges::count(names, monitored) == 0) names.push_back(monitored);

  std::vector<Metric> chosen;
  for (const std::string& name : names) {
    try {
      chosen.push_back(metric(name));
      if (std::ranges::count(task.metric_families, metric_family(name)) == 0) {
        throw InputError(quote(name), " does not suit --task ", options.text("task"), ". Try ", task.default_metrics,
                         ".");
      }
    } catch (const InputError& error) {
      throw InputError(options.place(name == monitored ? "monitor" : "metrics"), ": ", error.what());
    }
  }
  return chosen;
}

EvaluationOptions evaluation_options(Options& options, bool validates) {
  return {.every = validates ? every(options, "eval-every") : Every(),
          .before_training = options.flag("eval-first"),
          .batch_size = options.optional_integer("eval-batch-size"),
          .valid_on_main = options.flag("eval-on-main"),
          .test_on_main = options.flag("eval-on-main"),
          .use_ema = options.flag("eval-ema"),
          .interruptible = true};
}

OutputOptions output_options(Options& options) {
  const std::string folder = options.text("output");
  return {.folder = folder.empty() ? "runs" : folder,
          .new_subfolder = folder.empty(),
          .resume = options.text("resume"),
          .checkpoint_every = every(options, "checkpoint-every"),
          .keep = options.optional_integer("keep", "all"),
          .shard_bytes = options.bytes("shard-size"),
          .omit_frozen_weights = options.given("save-weights") &&
                                 options.choice<bool>("save-weights", {{"all", false}, {"trained", true}}),
          .log_every = options.integer("log-every"),
          .trackers = options.choice<decltype(OutputOptions::trackers)>(
              "tracker", {{"none", {}}, {"tensorboard", {tensorboard_tracker()}}}),
          .trace = options.flag("trace")};
}

}  // namespace

bool asks_for_validation(Options& options) {
  return options.given("valid") || options.given("fold") || options.number("valid-fraction") > 0;
}

double silence_timeout(Options& options, bool is_supervised) {
  if (is_supervised) options.assume("silence-timeout", "5s");
  const double seconds = options.duration("silence-timeout");
  if (seconds < 1) options.refuse("silence-timeout", "at least 1s");
  return seconds;
}

WorldOptions world_options(Options& options) {
  constexpr int64_t most = 4096;
  WorldOptions chosen{
      .device = options.choice<DeviceChoice>(
          "device", {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}}),
      .transport = options.choice<Transport>(
          "backend",
          {{"auto", Transport::automatic}, {"mpi", Transport::mpi}, {"shared-memory", Transport::shared_memory}})};
  chosen.stall_timeout_seconds = options.text("stall-timeout") == "never" ? 0 : options.duration("stall-timeout");
  // A supervisor is to be the first to notice.
  const bool is_supervised = detail::Supervision::of_process().has_value();
  chosen.silence_timeout_seconds = (is_supervised ? 2 : 1) * silence_timeout(options, is_supervised);
  // A rank's share of the cores changes with the rank count, and the order of its sums with that.
  if (options.flag("reproducible")) options.assume("threads", "1");
  if (const auto threads = options.optional_integer("threads")) {
    if (*threads < 1 || *threads > most) options.refuse("threads", "from 1 to 4096");
    chosen.threads = static_cast<int>(*threads);
  }
  for (const std::string& each : split(options.text("devices"))) {
    const int64_t index = parse_integer(each).value_or(-1);
    if (index < 0 || index > most) options.refuse("devices", "a list of GPU numbers, as in 1,2,7");
    chosen.gpus.push_back(static_cast<int>(index));
  }
  return chosen;
}

ModelOptions::Values model_option_values(Options& options) {
  ModelOptions::Values values;
  for (const auto& [text, place] : options.repeated("model-option")) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos)
      throw InputError(place, " must be KEY=VALUE, as in hidden=256,256, but is ", quote(text), ".");
    values[std::string(trim(text.substr(0, equals)))] = trim(text.substr(equals + 1));
  }
  return values;
}

Precision chosen_precision(Options& options) {
  options.respell("precision", {"no", "false"}, "fp32");  // As Accelerate's files have it.
  return options.choice<Precision>(
      "precision",
      {{"fp32", Precision::fp32}, {"bf16", Precision::bf16}, {"fp16", Precision::fp16}, {"fp64", Precision::fp64}});
}

Sharding chosen_sharding(Options& options) {
  return options.choice<Sharding>(
      "sharding", {{"optimizer", Sharding::optimizer}, {"full", Sharding::full}, {"node", Sharding::node}});
}

Level console_level(Options& options) {
  return options.choice<Level>(
      "log-level",
      {{"debug", Level::debug}, {"info", Level::info}, {"warning", Level::warning}, {"error", Level::error}});
}

TrainerOptions trainer_options(Options& options, const TaskKind& task) {
  const Precision precision = chosen_precision(options);
  if (options.integer("prefetch") < 0) options.refuse("prefetch", "0 or more");

  const bool validates = asks_for_validation(options) || task.target == Target::next_item;
  const bool evaluates =
      validates || options.given("test") ||
      (options.given("test-fraction") ? options.number("test-fraction") > 0 : !options.given("train"));
  return {
      .epochs = options.integer("epochs"),
      .max_steps = options.optional_integer("max-steps"),
      .loader = {.batch_size = options.optional_integer("batch-size"),
                 .accumulate = options.optional_integer("accumulate"),
                 .global_batch = options.optional_integer("global-batch"),
                 .seed = static_cast<uint64_t>(options.integer("seed")),
                 .shuffle = !options.flag("no-shuffle"),
                 .drop_last = options.flag("drop-last"),
                 .prefetch = options.integer("prefetch")},
      .optimizer = optimizer_options(options, precision),
      .precision = precision,
      .sharding = chosen_sharding(options),
      .sync_batch_norm = options.flag("sync-batch-norm"),
      .time_limit_seconds = options.given("time-limit") ? std::optional(options.duration("time-limit")) : std::nullopt,
      .metrics = evaluates ? metrics(options, task) : std::vector<Metric>(),
      .evaluation = evaluates ? evaluation_options(options, validates) : EvaluationOptions(),
      .monitor = {.name = options.text("monitor"),
                  .patience = options.optional_integer("patience", "off"),
                  .min_improvement = validates ? options.number("min-improvement") : 0},
      .output = output_options(options)};
}

}  // namespace lockstep::cli
