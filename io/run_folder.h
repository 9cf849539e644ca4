#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <lockstep/io/record.h>
#include <lockstep/io/safetensors.h>

// The files that a run leaves beside its checkpoints; docs/output.md describes them.
namespace lockstep::detail {

class Fence;
class File;

// What metrics.jsonl, config.yaml and summary.json hold.

struct SlowRank {
  int rank = 0;
  std::string host;
  double ratio = 0;  ///< Its time for a sample over that of the others.
};

struct Summary {
  std::string status;
  std::string digest;          ///< Of all that decides the result, to recognise the same run when it is started again.
  std::string tested_weights;  ///< The file in the folder that has the weights that the run ended with.
  std::map<std::string, int64_t> counts;
  std::map<std::string, std::string> facts;
  std::optional<int64_t> resumed_from_step;
  std::vector<Restart> restarts;
  std::optional<Record> best;
  std::optional<Record> test;
  Scores timing;
  std::vector<Scores> timing_by_rank;
  Scores memory;
  std::optional<SlowRank> slow_rank;
};

std::string to_lines(const History& history);
/// A damaged line is an InputError that names it as one of `source`.
History from_lines(const std::string& lines, const std::string& source = "the saved log");
std::string to_yaml(const Settings& settings);
/// Lists and groups come back as Settings has them.
Settings from_yaml(const std::string& text, const std::string& source);

std::string to_text(const Summary& summary);
/// The status, the digest and the counts, best and test; nothing if the text is no summary.
std::optional<Summary> parse_summary(const std::string& text);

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

  /// The first comes before this start locks the folder, and the second after. No earlier start can then write here.
  void prepare_to_take_over();
  void take_over() const;

  /// Opens run.log and metrics.jsonl, to add to them.
  void open();
  /// The same, but also writes config.yaml, sets metrics.jsonl back to `lines`, and opens progress.jsonl.
  void begin(const Settings& settings, const std::string& lines);
  /// Takes away the results of an earlier start, which further training outdates.
  void withdraw_results() const;
  void append(const std::string& lines) const;
  /// Adds to progress.jsonl, after `begin`.
  void note(const std::string& line) const;
  /// It gets its restarts from progress.jsonl.
  void write_summary(Summary summary) const;
  /// `events` has those of each rank.
  void write_trace(const std::vector<std::string>& events) const;
  /// Returns the name of the file; or, past `shard_bytes`, of the index of its shards.
  std::string write_weights(const std::string& name, const NamedTensorFile& weights, size_t shard_bytes) const;
  void write_predictions(const std::string& split, const TensorMap& tensors) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<Fence> fence_;
  std::unique_ptr<File> metrics_;
  std::unique_ptr<File> progress_;
};

}  // namespace lockstep::detail
