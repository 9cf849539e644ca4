#include <lockstep/cli/options/data_options.h>
#include <lockstep/cli/setup/inherited_run.h>

namespace lockstep::cli {
namespace {

constexpr const char* initial_weights_key = "lockstep.init_from";
constexpr const char* split_seed_key = "lockstep.split_seed";

std::string entry(const Settings& settings, const std::string& key) {
  const auto found = settings.find(key);
  return found == settings.end() ? "" : found->second;
}

std::optional<Preprocessing> preprocessing_of(const std::optional<SavedRun>& run) {
  const std::string text = run ? entry(run->metadata, Preprocessing::metadata_key) : "";
  return text.empty() ? std::nullopt : std::optional(Preprocessing::from_text(text));
}

std::string normalization_of(const Preprocessing& learnt) {
  return learnt.per_sample ? "per-sample" : (learnt.scaling.mean.empty() ? "none" : "standard");
}

}  // namespace

InitialWeights::InitialWeights(Options& options) : source(options.path("init-from")) {
  if (!source.empty())
    how = {.partial = options.flag("init-partial"), .strip_prefix = options.text("init-strip-prefix")};
}

InheritedRun::InheritedRun(World& world, InitialWeights initial, const OutputOptions& output)
    : world_(world), initial_(std::move(initial)) {
  if (output.resume != "never" && (output.resume != "auto" || !output.new_subfolder)) {
    resumed_ =
        read_saved_run(world, (output.resume == "auto" ? output.folder : std::filesystem::path(output.resume)) / "");
  }
  if (!initial_.source.empty()) {
    metadata_[initial_weights_key] = digest_of_weights(world, initial_.source);
    origin_ = read_saved_run(world, initial_.source);
    require_same_start(output);
  } else if (resumed_ && resumed_->metadata.contains(initial_weights_key)) {
    metadata_[initial_weights_key] = resumed_->metadata.at(initial_weights_key);
  }
}

void InheritedRun::require_same_start(const OutputOptions& output) const {
  if (!resumed_) return;
  const std::string digest = entry(resumed_->metadata, initial_weights_key);
  const std::string path = entry(resumed_->settings, "init-from");
  if (digest.empty() ? path == initial_.source : digest == metadata_.at(initial_weights_key)) return;
  throw InputError("--init-from ", quote(initial_.source), " is not what the run in ",
                   quote(output.resume == "auto" ? output.folder.string() : output.resume), " started from, which was ",
                   path.empty() ? "no file" : concat(quote(path), " as it was then"),
                   ". Use another --output folder for a new run, or drop --init-from to go on with that one.");
}

void InheritedRun::keep_settings(Options& options) const {
  if (!resumed_) return;
  const auto keep = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (resumed_->settings.contains(name)) options.assume(name, resumed_->settings.at(name));
    }
  };
  keep({"keep", "checkpoint-every", "sync-batch-norm"});
  if (entry(resumed_->settings, "optimizer") == options.text("optimizer")) {
    keep({"lr", "weight-decay", "momentum", "nesterov", "beta1", "beta2", "eps", "clip", "schedule", "warmup", "cycles",
          "power", "min-lr", "milestones", "plateau-factor", "plateau-patience", "ema-after", "ema-every"});
  }
  for (const char* name : {"init-from", "init-partial", "init-strip-prefix"}) {
    if (initial_.source.empty() && resumed_->settings.contains(name))
      options.resolve(name, resumed_->settings.at(name));
  }
}

void InheritedRun::hand_down(DataOptions& data, Options& options) {
  hand_down_split(data, options);
  std::optional<Preprocessing> inherited = preprocessing_of(resumed_ ? resumed_ : origin_);
  if (!inherited) return;
  // What this release learns from the data alone, it learns again, so that any change shows.
  if (resumed_ && inherited->revision == Preprocessing::newest_revision && !metadata_.contains(initial_weights_key))
    return;

  if (!resumed_ && initial_.how.partial) {
    if (inherited->tokens.empty()) options.assume("normalize", normalization_of(*inherited));
    options.assume("log1p", inherited->log1p ? "true" : "false");
    read_scaling(options, data);
    data.starting_from = std::move(inherited);
    return;
  }

  // A whole trained model must see data as it did in training.
  if (!data.label.empty()) inherited->label = data.label;
  if (!data.inputs.empty()) inherited->inputs = data.inputs;
  if (const std::string normalize = normalization_of(*inherited); inherited->tokens.empty()) {
    options.assume("normalize", normalize);
    if (options.text("normalize") != normalize && !resumed_) {
      throw InputError(quote(initial_.source), " was trained with --normalize ", normalize,
                       ". Use that, or take its weights alone with --init-partial.");
    }
  }
  data.preprocessing = std::move(inherited);
}

// Another seed would draw another split, whose held-out rows the weights were trained on.
void InheritedRun::hand_down_split(DataOptions& data, Options& options) {
  if (const std::optional<SavedRun>& earlier = resumed_ ? resumed_ : origin_) {
    const std::string saved = entry(earlier->metadata, split_seed_key);
    if (const auto seed = parse_integer(saved.empty() ? entry(earlier->settings, "seed") : saved))
      data.hold_out.seed = static_cast<uint64_t>(*seed);
  }
  metadata_[split_seed_key] = std::to_string(static_cast<int64_t>(data.hold_out.seed));

  if (resumed_ || !origin_ || origin_->settings.empty() || !options.resolved().contains("split")) return;
  const auto same = [&](const char* name) { return entry(origin_->settings, name) == entry(options.resolved(), name); };
  const bool splits_alike = same("split") && same("fold") && same("valid-fraction") && same("test-fraction");
  if (same("train") && !splits_alike && world_.is_main()) {
    log(Level::warning, concat(quote(initial_.source),
                               " was trained on the same data with another split, so it may "
                               "have seen rows that are now held out."));
  }
}

void InheritedRun::load_initial_weights(const Weights& weights) const {
  const bool has_checkpoint = resumed_ && !resumed_->identity.empty();
  if (!initial_.source.empty() && !has_checkpoint)
    world_.print("Weights: ", load_weights(world_, weights, initial_.source, initial_.how).summary());
}

}  // namespace lockstep::cli
