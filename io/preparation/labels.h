#pragma once

#include <lockstep/io/preparation/gaps.h>

namespace lockstep::detail {

/// A file's class labels, any number in a row, which are either class indices or names.
class ClassLabels {
 public:
  ClassLabels(const DataFile& file, std::string field, Words words);

  const Words& words() const { return words_; }
  bool has_gap(int64_t row) const;

  /// Sets `outputs` and `class_names`. Names come from the training rows, and the highest index from any row.
  void learn(RowSpan training_rows, std::optional<int64_t> classes, Preprocessing& learnt) const;
  /// The class index of every label in the file. One in `rows` that the model has no output for is refused.
  ArrayPointer encode(RowSpan rows, const Preprocessing& learnt);

 private:
  void refuse_unlikely_classes(const Names& names, size_t training_rows) const;
  void warn_of_lone_label(const std::vector<bool>& used) const;
  std::string place(int64_t row) const { return file_.place(row, field_); }

  const DataFile& file_;
  std::string field_;
  Words words_;
  bool numeric_;
  std::vector<bool> is_gap_;  // By code.
  ArrayPointer encoded_;
};

}  // namespace lockstep::detail
