#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/detail/timeline.h>
#include <lockstep/trainers/detail/progress.h>
#include <lockstep/trainers/detail/reporter.h>

namespace lockstep::detail {

Checkpointer* Reporter::claim() {
  if (!writes()) return nullptr;
  if (path_.empty()) {
    path_ = on_main(world_, [&] {
      return (options_.new_subfolder ? make_new_run_folder(options_.folder) : options_.folder).string();
    });
    if (world_.is_main()) folder_.emplace(path_);
  }
  checkpointer_.emplace(
      world_,
      CheckpointOptions{.folder = path_ / "checkpoints", .keep = options_.keep, .shard_bytes = options_.shard_bytes});
  const std::string text = on_main(world_, [&] { return folder_->read("summary.json"); });
  earlier_summary_ = parse_summary(text);
  if (!earlier_summary_ && !text.empty()) earlier_summary_.emplace();  // Someone else's, and not to be overwritten.
  had_checkpoints_ = broadcast_object(world_, folder_ && folder_->has_checkpoints());
  return &*checkpointer_;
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
  if (!checkpointer_) claim();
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
  write([&] { folder_->write_weights(name, {.tensors = weights, .metadata = options_.metadata}); });
}

void Reporter::write_predictions(const std::string& split, const TensorMap& tensors) {
  write([&] {
    if (!tensors.empty()) folder_->write_predictions(split, tensors);
  });
}

// The whole log and not only a position in it: the file may have been cut, or the checkpoint moved.
void Reporter::save(StateWriter& state) const {
  state.put("records", history_.size());
  state.put("metrics.jsonl", at::from_blob(const_cast<char*>(lines_.data()), {std::ssize(lines_)}, at::kByte));
}

void Reporter::load(StateReader& state) {
  const at::Tensor bytes = state.tensor("metrics.jsonl");
  lines_.assign(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
  history_ = from_lines(lines_);
}

}  // namespace lockstep::detail
