#include <algorithm>

#include <lockstep/io/files.h>
#include <lockstep/io/files/folder_lock.h>
#include <lockstep/io/recorded_run.h>
#include <lockstep/io/run/confusion.h>
#include <lockstep/io/run_folder.h>
#include <lockstep/io/run_log.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using detail::quote_path;

void require_run(const fs::path& folder) {
  const auto holds_run = [](const fs::path& path) {
    std::error_code unreadable;
    return fs::exists(path / "metrics.jsonl", unreadable);
  };
  if (holds_run(folder)) return;
  std::error_code problem;
  const fs::directory_iterator entries(folder, problem);
  if (problem)
    throw InputError(quote_path(folder), ": ", problem.message(), ". Name a run's ", option("output"), " folder.");
  throw InputError(quote_path(folder), " has no metrics.jsonl. ",
                   std::any_of(begin(entries), end(entries), holds_run)
                       ? concat("Name the runs inside it, as ", quote_path(folder / ""), "*.")
                       : concat("Name the ", option("output"), " folder of a run that has begun to train."));
}

}  // namespace

RecordedRun read_run(const fs::path& folder) {
  require_run(folder);
  const detail::RunFolder files(folder);
  const auto source = [&](const char* name) { return quote_path(folder / name); };
  // In this order, a run that ends meanwhile is found either running or whole.
  const bool is_running = !fs::exists(folder / "summary.json") && detail::FolderLock::is_held(folder / "checkpoints");
  const std::string summary_text = files.read("summary.json");
  const std::optional<detail::Summary> summary = detail::parse_summary(summary_text);
  if (!summary && !summary_text.empty())
    throw InputError(source("summary.json"), " is not the summary that a run writes. Mend or remove it.");

  RecordedRun run{.folder = folder, .status = is_running ? "running" : "broken off"};
  if (const std::string text = files.read("config.yaml"); !text.empty())
    run.settings = detail::from_yaml(text, source("config.yaml"));
  detail::replay_progress(files.read_whole_lines("progress.jsonl"), source("progress.jsonl"), run);
  run.history = detail::from_lines(files.read_whole_lines("metrics.jsonl"), source("metrics.jsonl"));
  for (const Record& record : run.history) run.steps = std::max(run.steps, record.step);
  if (summary) {
    run.status = summary->status;
    run.steps = summary->counts.at("steps");
    run.confusion = detail::find_confusion(folder);
  }
  return run;
}

}  // namespace lockstep
