#pragma once

#include <lockstep/io/run_folder.h>
#include <lockstep/io/run_log.h>
#include <lockstep/io/state.h>
#include <lockstep/io/weights.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::detail {

/// A run's history, and all that it leaves in its output folder. Calls that write are collective.
class Reporter final : public Stateful {
 public:
  Reporter(World& world, const OutputOptions& options, const Weights& weights, Sharding sharding);

  /// Reads what the folder holds, and writes nothing.
  void look();

  /// Gives the run its folder's name, and returns where its checkpoints go.
  std::filesystem::path choose_folder();
  /// To be called once no other job can write to the folder.
  void take_over_folder();
  const std::filesystem::path& path() const { return path_; }
  bool writes() const { return !options_.folder.empty(); }

  /// What the folder held when it was last looked at.
  const std::optional<Summary>& earlier_summary() const { return earlier_summary_; }
  bool had_checkpoints() const { return had_checkpoints_; }
  /// Takes over the history and the summary of the finished run in the folder.
  void adopt_finished_run();

  /// Starts the logs, from the history as it is now.
  void begin(const Settings& settings, int64_t step);
  /// Goes on with whatever logs there are, for an evaluation with no training before it.
  void carry_on();
  /// Not collective.
  void record(Record record);
  /// Adds a line to progress.jsonl. Not collective.
  void note(const std::string& line) const {
    if (folder_) folder_->note(line);
  }
  const History& history() const { return history_; }
  void forget();

  Summary summary;
  void write_summary();
  void write_trace();
  void write_weights(const std::string& name, const TensorMap& weights);
  /// The file, or the index of the files, that has the weights that were written under that name.
  std::string file_of_weights(const std::string& name) const;
  void write_predictions(const std::string& split, const TensorMap& tensors);

  void save(StateWriter& state) const override;
  void load(StateReader& state) override;

 private:
  void write(const std::function<void()>& files);

  World& world_;
  const OutputOptions& options_;
  std::filesystem::path path_;
  std::optional<RunFolder> folder_;            // On rank 0.
  mutable std::optional<LogJournal> journal_;  // On rank 0.
  size_t weights_shard_bytes_;
  std::map<std::string, std::string> weights_files_;
  std::set<std::string> omitted_;
  std::string omitted_digest_;  // On rank 0.
  size_t most_saved_log_bytes_ = 0;
  std::optional<Summary> earlier_summary_;
  bool had_checkpoints_ = false;
  bool logging_ = false;
  History history_;
  std::string lines_;  // The history as text, on rank 0.
};

}  // namespace lockstep::detail
