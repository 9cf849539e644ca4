#include <ctime>
#include <fstream>
#include <iomanip>

#include <fcntl.h>

#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/checkpoint/hub_weights.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/fence.h>
#include <lockstep/io/prediction_file.h>
#include <lockstep/io/run_folder.h>
#include <lockstep/io/run_log.h>
#include <lockstep/runtime/console.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
fs::path make_new_run_folder(const fs::path& parent) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::error_code problem;
  fs::create_directories(parent, problem);
  for (int attempt = 1; !problem; ++attempt) {
    fs::path folder = parent / concat(std::put_time(&local, "%Y%m%d-%H%M%S"), attempt > 1 ? concat('-', attempt) : "");
    if (fs::create_directory(folder, problem)) return folder;
  }
  refuse_output_folder(concat("cannot make a folder under ", quote_path(fs::absolute(parent)), ": ", problem.message()),
                       problem.value());
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {}

RunFolder::~RunFolder() {
  // The message of a failure is still to come, and belongs in the log.
  if (metrics_ && std::uncaught_exceptions() == 0) set_log_file({});
}

std::string RunFolder::read(const std::string& name) const {
  const fs::path file = path_ / name;
  return fs::exists(file) ? File(file, O_RDONLY).read_all() : "";
}

std::string RunFolder::read_whole_lines(const std::string& name) const {
  std::string text = read(name);
  text.erase(text.rfind('\n') + 1);
  return text;
}

bool RunFolder::has_checkpoints() const { return !CheckpointFolder(path_ / "checkpoints").list().empty(); }

bool RunFolder::holds_run() const {
  const auto first_line = [&](const char* name) {
    std::string line(32, '\0');
    std::ifstream(path_ / name).read(line.data(), std::ssize(line));
    return line;
  };
  std::error_code absent;
  return fs::file_size(path_ / "progress.jsonl", absent) == 0 ||
         first_line("progress.jsonl").starts_with(R"({"event":"start","step":)") ||
         (fs::is_directory(path_ / "checkpoints", absent) &&
          (has_checkpoints() || first_line("metrics.jsonl").starts_with(R"({"split":")")));
}

void RunFolder::refuse_others_files() const {
  if (holds_run()) return;
  for (const char* name :
       {"config.yaml", "run.log", "metrics.jsonl", "progress.jsonl", "summary.json", "trace.json", "last.safetensors",
        "best.safetensors", "ema.safetensors", "last.safetensors.index.json", "best.safetensors.index.json",
        "ema.safetensors.index.json", "predictions-valid.h5", "predictions-test.h5"}) {
    if (std::error_code unreadable; fs::exists(fs::symlink_status(path_ / name, unreadable))) {
      throw InputError("a run writes ", quote_path(path_ / name), ", and that file is there already and is no run's. ",
                       "Use another ", option("output"), " folder, or rename the file.");
    }
  }
}

void RunFolder::prepare_to_take_over() {
  if (!fence_) fence_ = std::make_unique<Fence>(path_);
}

void RunFolder::take_over() const { fence_->shut_out_others(); }

void RunFolder::open() {
  // This file comes first, as it marks the folder as a run's.
  progress_ = std::make_unique<File>(behind_fence(path_ / "progress.jsonl"), O_WRONLY | O_APPEND | O_CREAT);
  set_log_file(behind_fence(path_ / "run.log"));
  metrics_ = std::make_unique<File>(behind_fence(path_ / "metrics.jsonl"), O_WRONLY | O_APPEND | O_CREAT);
}

void RunFolder::begin(const Settings& settings, const std::string& lines) {
  // As new files, which an earlier start that still has the old ones open cannot add to.
  replace_file(path_ / "progress.jsonl", read_whole_lines("progress.jsonl"));
  replace_file(path_ / "run.log", read("run.log"));
  replace_file(path_ / "config.yaml", to_yaml(settings));
  replace_file(path_ / "metrics.jsonl", lines);
  open();
}

void RunFolder::withdraw_results() const {
  for (const char* name : {"summary.json", "predictions-valid.h5", "predictions-test.h5"}) remove_file(path_ / name);
}

void RunFolder::append(const std::string& lines) const { metrics_->append(lines); }

void RunFolder::note(const std::string& line) const { progress_->append(line); }

void RunFolder::write_summary(Summary summary) const {
  std::string restarts;
  for (const std::string& line : split(read_whole_lines("progress.jsonl"), '\n')) {
    if (line.starts_with(R"({"event":"restart")")) restarts += line + '\n';
  }
  RecordedRun recorded;
  replay_progress(restarts, quote_path(path_ / "progress.jsonl"), recorded);
  summary.restarts = std::move(recorded.restarts);
  replace_file(path_ / "summary.json", to_text(summary));
}

void RunFolder::write_trace(const std::vector<std::string>& events) const {
  replace_file(path_ / "trace.json",
               concat(R"({"displayTimeUnit":"ms","traceEvents":[)", '\n', join(events, ",\n"), "\n]}\n"));
}

std::string RunFolder::write_weights(const std::string& name, const NamedTensorFile& weights,
                                     size_t shard_bytes) const {
  return write_hub_weights(path_, name, weights, shard_bytes);
}

void RunFolder::write_predictions(const std::string& split, const TensorMap& tensors) const {
  write_hdf5(path_ / concat("predictions-", split, ".h5"), tensors);
}

}  // namespace lockstep::detail
