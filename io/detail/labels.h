#pragma once

#include <span>

#include <lockstep/io/data.h>

namespace lockstep::detail {

/// A file's class labels, which are either class indices or names.
class ClassLabels {
 public:
  ClassLabels(const DataFile& file, std::string field);

  int64_t rows() const { return std::ssize(names_); }
  bool is_missing(int64_t row) const { return names_[static_cast<size_t>(row)].empty(); }

  /// Sets `outputs` and `class_names`. Names come from the training rows, and the highest index from any row.
  void learn(std::span<const int64_t> training_rows, std::optional<int64_t> classes, Preprocessing& learnt) const;
  /// The class index of each of `rows`, at that row's place. A label that the model has no output for is refused.
  at::Tensor encode(std::span<const int64_t> rows, const Preprocessing& learnt) const;

 private:
  std::string place(int64_t row) const { return file_.place(row, {field_}, 0); }

  const DataFile& file_;
  std::string field_;
  std::vector<std::string> names_;  // Numbers in their shortest form, so that 1.0 is 1.
  bool numeric_ = false;
};

}  // namespace lockstep::detail
