#pragma once

#include <lockstep/io/features/inputs.h>
#include <lockstep/io/features/missing_values.h>

namespace lockstep::detail {

/// A file's class labels, any number in a row, which are either class indices or names.
class ClassLabels {
 public:
  /// The labels are those of the source's first field.
  ClassLabels(const InputSource& source, Words words);

  const Words& words() const { return words_; }
  bool has_gap(int64_t row) const;

  /// Sets `outputs` and `class_names`. Names come from the training rows, and the highest index from any row.
  void learn(RowSpan training_rows, Preprocessing& learnt) const;
  /// The class index of every label in the file. One in `rows` that the model has no output for is refused.
  ArrayPointer encode(RowSpan rows, const Preprocessing& learnt);

 private:
  /// The form in which a label is compared with the classes' names.
  std::string spelling(const std::string& word, const Preprocessing& learnt) const;
  /// The count of classes if the labels are their indices.
  std::optional<int64_t> count_of_indices() const;
  std::optional<int64_t> as_index(const std::string& word, const Preprocessing& learnt) const;
  void take_models_numbering(const Names& names, Preprocessing& learnt) const;
  void refuse_unlikely_classes(const Names& names, size_t training_rows) const;
  void warn_of_lone_label(const std::vector<bool>& used, const Preprocessing& learnt) const;
  std::string place(int64_t row) const { return file_.place(row, field_); }

  const DataFile& file_;
  const DataOptions& options_;
  std::string field_;
  Words words_;
  bool numeric_;
  std::vector<bool> is_gap_;  // By code.
  ArrayPointer encoded_;
};

}  // namespace lockstep::detail
