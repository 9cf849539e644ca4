#pragma once

#include <lockstep/io/data.h>
#include <lockstep/io/fields/data_file.h>
#include <lockstep/io/statistics/survey.h>

namespace lockstep::detail {

using Rows = std::vector<int64_t>;
using RowSpan = std::span<const int64_t>;

/// Refuses, or notes, the rows of a file that lack a value.
class MissingValues {
 public:
  enum class Role : uint8_t { input_number, input_category, other };

  MissingValues(const DataFile& file, int64_t rows, const DataOptions& options)
      : file_(file), options_(options), dropped_(static_cast<size_t>(rows)) {}

  void report(int64_t row, const Names& fields, int64_t index = 0, Role role = Role::other);
  /// Reports every NaN and infinity, as the values are in the type that training uses.
  void scan(const Column& column, const Survey& survey, const Names& fields, Role role);
  /// Whether such a gap gets a value, and is not to be reported.
  bool tolerates(Role role) const;
  /// Leaves out a row that is whole but of no use.
  void skip(int64_t row) { dropped_[static_cast<size_t>(row)] = true; }

  Rows usable_rows() const;

 private:
  const DataFile& file_;
  const DataOptions& options_;
  std::vector<bool> dropped_;
  int64_t incomplete_ = 0;
};

/// The row, and the place in it, of value `index` in a block of Column::for_each_block.
std::pair<int64_t, int64_t> locate(const Column& column, RowSpan rows, int64_t index);

}  // namespace lockstep::detail
