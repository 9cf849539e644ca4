#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <lockstep/io/detail/run_text.h>
#include <lockstep/io/safetensors.h>

// The files that a run leaves beside its checkpoints; docs/output.md describes them.
namespace lockstep::detail {

class File;

/// Makes a folder under `parent` that no other run has, named after the time.
std::filesystem::path make_new_run_folder(const std::filesystem::path& parent);

/// For rank 0 alone.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  /// Empty if there is no such file.
  std::string read(const std::string& name) const;
  /// The same, without a last line that is still being written, or that a crash cut short.
  std::string read_whole_lines(const std::string& name) const;
  bool has_checkpoints() const;
  /// Whether a run has begun to write here. Only then are the files with a run's names its own.
  bool holds_run() const;
  /// Throws an InputError if a run would write to a file that is someone else's.
  void refuse_others_files() const;

  /// Opens run.log and metrics.jsonl, to add to them.
  void open();
  /// The same, but also writes config.yaml, sets metrics.jsonl back to `lines`, and opens progress.jsonl.
  void begin(const Settings& settings, const std::string& lines);
  /// Takes away the results of an earlier start, which further training outdates.
  void withdraw_results() const;
  void append(const std::string& lines) const;
  /// Adds to progress.jsonl, after `begin`.
  void note(const std::string& line) const;
  void write_summary(const Summary& summary) const;
  /// `events` has those of each rank.
  void write_trace(const std::vector<std::string>& events) const;
  void write_weights(const std::string& name, const NamedTensorFile& weights) const;
  void write_predictions(const std::string& split, const TensorMap& tensors) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<File> metrics_;
  std::unique_ptr<File> progress_;
};

}  // namespace lockstep::detail
