#pragma once

#include <set>

#include <lockstep/models/exported_model.h>
#include <lockstep/models/model.h>

namespace lockstep {

/// Connects an exported model to the batches of load_data.
///
/// An input named `labels`, `label`, `y`, `target` or `targets` gets the target, and `attention_mask` the mask. The
/// first other one gets the data's input, and the rest the fields of their names. The output `loss` is the loss, the
/// first that is no scalar is the scores, and the other scalars are logged.
class Wiring {
 public:
  Wiring(ExportedModel exported, Target target);

  /// Tells the data what the model needs.
  void ask_of(DataOptions& data) const;
  /// Refuses data that does not fit, after trying the model on its first samples.
  void check(const Data& data) const;
  /// Whether a micro-batch gives another loss or other scores than its two halves do, on the first training samples.
  bool mixes_samples(const Dataset& data) const;
  Model model() const;
  const std::string& name_of_scores() const;
  /// What the passes do to a training step.
  std::vector<std::string> describe_passes() const;

  /// An estimate for training on samples of that length.
  ModelSize size(int64_t length) const { return exported_.size(training_request(), length); }
  /// The most that the first input's second axis may have, if that is known.
  std::optional<int64_t> longest() const { return main_.sizes.size() > 1 ? main_.sizes[1].most : 1; }

  bool has_scores() const { return scores_.has_value(); }
  /// The width of the scores, if that is fixed.
  std::optional<int64_t> outputs() const;
  /// The sizes that a micro-batch may have.
  ExportedTensor::Size batch_sizes() const { return takes_graphs() ? ExportedTensor::Size() : main_.sizes.front(); }
  /// The input that gets `x`, and those that get the fields of their names.
  const ExportedTensor& main_input() const { return main_; }
  const std::vector<ExportedTensor>& more_inputs() const { return more_inputs_; }

  static bool returns_loss(const ExportedFacts& facts);
  static bool returns_scores(const ExportedFacts& facts);
  static std::optional<ExportedTensor> labels_of(const ExportedFacts& facts);

 private:
  bool takes_graphs() const { return exported_.facts().takes_graphs; }
  bool scores_each_element() const;
  ModelNeeds::Form form_of_input() const;
  TensorMap inputs_of(const Batch& batch) const;
  ExportedRequest request_of(const ModelRequest& request) const;
  ExportedRequest training_request() const;
  bool takes_task_labels() const;
  ModelOutput output_of(const TensorMap& outputs, int64_t samples) const;
  bool ignores_first_label() const;
  void check_widths(const Preprocessing& learnt) const;

  ExportedModel exported_;
  Target target_;
  ExportedTensor main_;
  std::optional<ExportedTensor> labels_, mask_, loss_, scores_;
  std::vector<ExportedTensor> more_inputs_;
  std::set<std::string> more_outputs_;
  bool shifts_labels_ = false;
};

}  // namespace lockstep
