#include <array>
#include <iomanip>

#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/resume/saved_settings.h>

namespace lockstep::detail {
namespace {

std::string shown(std::optional<double> value) { return value ? concat(std::setprecision(12), *value) : "default"; }

void add_schedule(const Schedule& schedule, Settings& tuning) {
  constexpr std::array shapes{"constant",   "linear",    "cosine",  "cosine-restarts",
                              "polynomial", "piecewise", "plateau", "a function"};
  std::vector<std::string> milestones;
  for (const auto& [update, factor] : schedule.factors) milestones.push_back(concat(update, ':', shown(factor)));
  tuning.insert({{"--schedule", shapes.at(static_cast<size_t>(schedule.shape))},
                 {"--warmup", shown(schedule.warmup)},
                 {"--cycles", concat(schedule.cycles)},
                 {"--power", shown(schedule.power)},
                 {"--min-lr", shown(schedule.min_lr)},
                 {"--milestones", concat('[', join(milestones), ']')},
                 {"--plateau-factor", shown(schedule.plateau_factor)},
                 {"--plateau-patience", concat(schedule.plateau_patience)}});
}

Settings of_optimizer(const OptimizerOptions& options) {
  std::vector<std::string> groups;
  for (const auto& [pattern, lr, decay] : options.groups) {
    groups.push_back(concat(printable(pattern), ":lr=", shown(lr), ",weight-decay=", shown(decay)));
  }
  Settings tuning{{"--lr", shown(options.lr)},
                  {"--weight-decay", shown(options.weight_decay)},
                  {"--momentum", shown(options.momentum)},
                  {"--nesterov", options.nesterov ? "on" : "off"},
                  {"--beta1", shown(options.beta1)},
                  {"--beta2", shown(options.beta2)},
                  {"--eps", shown(options.eps)},
                  {"--clip", shown(options.clip)},
                  {"--wire", options.wire == Wire::bf16 ? "bf16" : "exact"},
                  {"--reproducible", options.reproducible ? "on" : "off"},
                  {"--group", concat('[', join(groups), ']')}};
  add_schedule(options.schedule, tuning);
  if (const auto& ema = options.ema) {
    tuning.insert(
        {{"--ema-decay", shown(ema->decay)}, {"--ema-after", concat(ema->after)}, {"--ema-every", concat(ema->every)}});
  }
  return tuning;
}

// What shapes training and a resume may still change, under the names that checkpoints have for it.
Settings tuning_of(const TrainerOptions& options) {
  Settings tuning = options.optimizers.empty() ? of_optimizer(options.optimizer) : Settings();
  for (const auto& [module, own] : options.optimizers) {
    for (const auto& [name, value] : of_optimizer(own)) tuning[concat(name, " of ", module)] = value;
  }
  tuning["--sync-batch-norm"] = options.sync_batch_norm ? "on" : "off";
  tuning["--eval-ema"] = options.evaluation.use_ema ? "on" : "off";
  return tuning;
}

// "--lr of critic" names an option of one optimizer.
std::string spelt(std::string_view saved_name) {
  const size_t end = std::min(saved_name.find(' '), saved_name.size());
  return concat(option(saved_name.substr(2, end - 2)), saved_name.substr(end));
}

}  // namespace

void save_settings(StateWriter& state, const TrainerOptions& options) {
  for (const auto& [name, value] : options.output.identity) state.put("identity/" + name, value);
  for (const auto& [name, value] : options.output.metadata) state.put("metadata/" + name, value);
  for (const auto& [name, value] : tuning_of(options)) state.put("tuning/" + name, value);
}

void expect_identity(const StateReader& state, const TrainerOptions& options) {
  for (const auto& [name, value] : options.output.identity) state.expect("identity/" + name, value, name);
}

void check_changes(const World& world, const StateReader& state, const TrainerOptions& options,
                   UpdatesLeft updates_left) {
  for (const auto& [name, value] : options.output.metadata) {
    if (state.has("metadata/" + name) && state.text("metadata/" + name) != value) {
      state.refuse_because(concat("what is kept with the weights as ", quote(name),
                                  " has changed, as it does with other input names or other initial weights"));
    }
  }
  for (const auto& [name, value] : tuning_of(options)) {
    const std::string saved = state.has("tuning/" + name) ? state.text("tuning/" + name) : value;
    if (saved == value) continue;
    if (updates_left == UpdatesLeft::none)
      state.refuse(concat("no update is left to make, and ", spelt(name)), saved, value);
    if (world.is_main()) log(Level::warning, concat(spelt(name), " was ", saved, " and is ", value, " from here on."));
  }
}

}  // namespace lockstep::detail
