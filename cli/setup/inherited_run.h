#pragma once

#include <lockstep/cli/options/options.h>
#include <lockstep/io/data.h>
#include <lockstep/io/inspection.h>
#include <lockstep/io/weights.h>
#include <lockstep/trainers/trainer_options.h>

namespace lockstep::cli {

/// The weights that --init-from names.
struct InitialWeights {
  explicit InitialWeights(Options& options);

  std::string source;
  LoadOptions how;
};

/// What a run takes over from the one that it resumes, and from the one whose weights it starts with.
class InheritedRun {
 public:
  /// Refuses other initial weights than the resumed run had. Collective.
  InheritedRun(World& world, InitialWeights initial, const OutputOptions& output);

  bool resumes() const { return resumed_.has_value(); }
  /// Settings of the optimizer and the checkpoints that are not given again stay as the resumed run had them.
  void keep_settings(Options& options) const;
  /// How the data is read, scaled and split.
  void hand_down(DataOptions& data, Options& options);
  void load_initial_weights(const Weights& weights) const;
  /// What a later run needs to know of this one.
  const Settings& metadata() const { return metadata_; }

 private:
  void require_same_start(const OutputOptions& output) const;
  void hand_down_split(DataOptions& data, Options& options);

  World& world_;
  InitialWeights initial_;
  std::optional<SavedRun> resumed_;
  std::optional<SavedRun> origin_;
  Settings metadata_;
};

}  // namespace lockstep::cli
