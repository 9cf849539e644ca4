#pragma once

#include <lockstep/io/features/samples.h>
#include <lockstep/io/preparation/hold_out.h>

// A table with a row for each time. Its rows are prepared as any table's are, and windows are then laid over them.
namespace lockstep::detail {

/// Sets the window, the horizon and the columns of the time and the series, which the options then ignore as inputs.
void choose_series_fields(const DataFile& file, DataOptions& options, Preprocessing& learnt);

/// What was learnt of windows, as it is for single rows; and back. Both leave alone what is of no series.
Preprocessing for_rows(Preprocessing learnt);
Preprocessing for_windows(Preprocessing learnt);

/// A file's rows by series and by time.
class Timeline {
 public:
  Timeline(const DataFile& file, int64_t rows, const Preprocessing& learnt);

  /// The latest rows of each series, or whole groups.
  SplitRows hold_out(const Rows& usable, const HoldOut& how, GroupNames names) const;
  /// Turns a split of rows into the windows of `usable` rows whose targets all lie in it, or without targets into all.
  void lay_windows(Split& split, const Rows& usable, bool has_targets) const;

 private:
  void check_steps(const std::string& field, const std::vector<double>& times) const;

  const DataFile& file_;
  std::string series_field_;
  int64_t window_;
  int64_t horizon_;
  at::Tensor order_;
  Rows starts_{0};  // Of each series in the order, and then its end.
};

}  // namespace lockstep::detail
