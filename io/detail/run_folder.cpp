#include <ctime>
#include <iomanip>

#include <fcntl.h>

#include <lockstep/io/detail/checkpoint_folder.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/io/detail/run_folder.h>
#include <lockstep/io/prediction_file.h>
#include <lockstep/runtime/detail/log_sinks.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>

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
  throw InputError("cannot make a folder under ", quote_path(fs::absolute(parent)), ": ", problem.message(),
                   ". Name another with --output.");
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

void RunFolder::open() {
  set_log_file(path_ / "run.log");
  metrics_ = std::make_unique<File>(path_ / "metrics.jsonl", O_WRONLY | O_APPEND | O_CREAT);
}

void RunFolder::begin(const Settings& settings, const std::string& lines) {
  if (fs::exists(path_ / "config.yaml") && !fs::exists(path_ / "run.log")) {
    const fs::path kept = path_ / "config.original.yaml";
    fs::copy_file(path_ / "config.yaml", kept, fs::copy_options::skip_existing);
    log(Level::warning, concat("the output folder's own config.yaml is kept as ", quote_path(kept), "."));
  }
  replace_file(path_ / "config.yaml", to_yaml(settings));
  replace_file(path_ / "metrics.jsonl", lines);
  replace_file(path_ / "progress.jsonl", read_whole_lines("progress.jsonl"));
  progress_ = std::make_unique<File>(path_ / "progress.jsonl", O_WRONLY | O_APPEND);
  open();
}

void RunFolder::withdraw_results() const {
  for (const char* name : {"summary.json", "predictions-valid.h5", "predictions-test.h5"}) fs::remove(path_ / name);
}

void RunFolder::append(const std::string& lines) const { metrics_->append(lines); }

void RunFolder::note(const std::string& line) const { progress_->append(line); }

void RunFolder::write_summary(const Summary& summary) const { replace_file(path_ / "summary.json", to_text(summary)); }

void RunFolder::write_trace(const std::vector<std::string>& events) const {
  replace_file(path_ / "trace.json",
               concat(R"({"displayTimeUnit":"ms","traceEvents":[)", '\n', join(events, ",\n"), "\n]}\n"));
}

void RunFolder::write_weights(const std::string& name, const NamedTensorFile& weights) const {
  write_safetensors(path_ / concat(name, ".safetensors"), weights);
}

void RunFolder::write_predictions(const std::string& split, const TensorMap& tensors) const {
  write_hdf5(path_ / concat("predictions-", split, ".h5"), tensors);
}

}  // namespace lockstep::detail
