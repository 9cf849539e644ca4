#include <lockstep/collectives/ranks.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/timeline.h>
#include <lockstep/trainers/reporting/progress.h>
#include <lockstep/trainers/reporting/reporter.h>

namespace lockstep::detail {

// A checkpoint holds the whole log for as long as that costs no more than the weights do.
Reporter::Reporter(World& world, const OutputOptions& options, const Weights& weights, Sharding sharding)
    : world_(world),
      options_(options),
      weights_shard_bytes_(sharding == Sharding::optimizer ? SIZE_MAX : static_cast<size_t>(options.shard_bytes)) {
  for (const auto& [name, tensor] : weights.parameters)
    most_saved_log_bytes_ += tensor.requires_grad() ? tensor.nbytes() : 0;
  most_saved_log_bytes_ = std::max(most_saved_log_bytes_, size_t{64} << 10U);
  if (!options.omit_frozen_weights) return;
  omitted_ = weights.frozen();
  if (omitted_.empty()) {
    throw InputError(option("save-weights", "trained"),
                     " has no effect, as the model comes with no frozen weights. Drop it.");
  }
  const SlowPhase phase("reading the frozen weights");
  if (world.is_main()) omitted_digest_ = digest_of(weights.all(), omitted_);
}

void Reporter::look() {
  if (path_.empty() && !options_.new_subfolder) path_ = options_.folder;
  if (path_.empty()) return;
  if (world_.is_main() && !folder_) folder_.emplace(path_);
  const std::string text = on_main(world_, [&] {
    if (std::error_code unreadable; !std::filesystem::is_directory(path_, unreadable)) return std::string();
    folder_->refuse_others_files();
    had_checkpoints_ = folder_->has_checkpoints();
    return folder_->read("summary.json");
  });
  earlier_summary_ = parse_summary(text);
  if (!earlier_summary_ && !text.empty()) earlier_summary_.emplace();  // Someone else's, and not to be overwritten.
  had_checkpoints_ = broadcast_object(world_, had_checkpoints_);
}

std::filesystem::path Reporter::choose_folder() {
  if (path_.empty() && options_.new_subfolder)
    path_ = on_main(world_, [&] { return make_new_run_folder(options_.folder).string(); });
  look();
  on_main(world_, [&] { folder_->prepare_to_take_over(); });
  return path_ / "checkpoints";
}

void Reporter::take_over_folder() {
  on_main(world_, [&] { folder_->take_over(); });
  look();
  if (world_.is_main()) journal_.emplace(path_ / "checkpoints");
}

void Reporter::adopt_finished_run() {
  summary = earlier_summary_.value_or(Summary{});
  lines_ = on_main(world_, [&] { return folder_->read("metrics.jsonl"); });
  history_ = from_lines(lines_);
}

void Reporter::write(const std::function<void()>& files) {
  if (!writes()) return;
  const SlowPhase phase("writing the run's files");
  on_main(world_, files);
}

void Reporter::begin(const Settings& settings, int64_t step) {
  write([&] {
    folder_->withdraw_results();
    folder_->begin(settings, lines_);
  });
  on_main(world_, [&] {
    for (const auto& tracker : options_.trackers)
      tracker->start({.output = path_, .settings = settings, .step = step, .history = history_});
  });
  logging_ = true;
}

void Reporter::carry_on() {
  if (std::exchange(logging_, true)) return;
  write([&] { folder_->open(); });
  on_main(world_, [&] {
    for (const auto& tracker : options_.trackers)
      tracker->start({.output = path_, .settings = options_.settings, .history = history_});
  });
}

void Reporter::record(Record record) {
  if (world_.is_main()) {
    const std::string line = to_lines({record});
    lines_ += line;
    if (folder_) folder_->append(line);
    for (const auto& tracker : options_.trackers) tracker->log(record);
    if (record.split != "train") log(Level::info, describe(record));
  }
  history_.push_back(std::move(record));
}

void Reporter::forget() {
  history_.clear();
  lines_.clear();
  summary = {};
}

void Reporter::write_summary() {
  write([&] { folder_->write_summary(summary); });
}

void Reporter::write_trace() {
  const std::string& host = world_.hosts()[static_cast<size_t>(world_.rank())];
  const std::vector<std::string> events = gather_bytes(world_, finish_trace(world_.rank(), host), 0);
  write([&] { folder_->write_trace(events); });
}

void Reporter::write_weights(const std::string& name, const TensorMap& weights) {
  if (!writes()) return;
  const SlowPhase phase("writing the run's files");
  weights_files_[name] = on_main_with_whole(world_, weights, [&](const TensorMap& whole) {
    NamedTensorFile file{.tensors = whole, .metadata = options_.metadata};
    if (!omitted_.empty() && digest_of(file.tensors, omitted_) == omitted_digest_) {
      for (const std::string& omitted : omitted_) file.tensors.erase(omitted);
      file.metadata[omitted_weights_key] = omitted_digest_;
    } else if (!omitted_.empty()) {
      world_.print("The frozen weights are no longer those that the model came with, so ", name,
                   ".safetensors has them too.");
    }
    return folder_->write_weights(name, file, weights_shard_bytes_);
  });
}

std::string Reporter::file_of_weights(const std::string& name) const {
  const auto found = weights_files_.find(name);
  return found == weights_files_.end() ? name + ".safetensors" : found->second;
}

void Reporter::write_predictions(const std::string& split, const TensorMap& tensors) {
  write([&] {
    if (!tensors.empty()) folder_->write_predictions(split, tensors);
  });
}

// The log itself and not a position in metrics.jsonl, which may have been cut.
void Reporter::save(StateWriter& state) const {
  const std::string_view rest = journal_ ? journal_->rest_of(lines_, most_saved_log_bytes_) : lines_;
  state.put("records", history_.size());
  state.put("journal", journal_ ? journal_->reference() : "");
  state.put("metrics.jsonl", at::from_blob(const_cast<char*>(rest.data()), {std::ssize(rest)}, at::kByte));
}

void Reporter::load(StateReader& state) {
  const std::string reference = state.has("journal") ? state.text("journal") : "";
  lines_ = on_main(world_, [&] {
    if (reference.empty() || !journal_) return std::string();
    const std::optional<std::string> earlier = journal_->read(state.path() / "..", reference);
    if (!earlier) {
      log(Level::warning, concat("the log.journal that belongs beside ", quote_path(state.path()),
                                 " is not there, so the log lacks its early lines. Training is not affected."));
    }
    return earlier.value_or("");
  });
  const at::Tensor rest = state.tensor("metrics.jsonl");
  lines_.append(static_cast<const char*>(rest.const_data_ptr()), rest.nbytes());
  history_ = from_lines(lines_);
}

}  // namespace lockstep::detail
