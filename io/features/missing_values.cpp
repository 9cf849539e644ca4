#include <cmath>

#include <ATen/ops/isfinite.h>

#include <lockstep/io/features/missing_values.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {

void MissingValues::report(int64_t row, const Names& fields, int64_t index, Role role) {
  if (options_.missing != Missing::drop_row) {
    throw InputError(file_.place_among(row, fields, index), " is empty, NaN or infinite. Fill it in, or pass ",
                     option("missing", "drop"), " to leave such rows out",
                     role == Role::other ? "."
                                         : concat(", ", option("missing", "fill"), " to fill and mark the gaps, or ",
                                                  option("missing", "zero"), " to read them as 0."));
  }
  if (!dropped_[static_cast<size_t>(row)]) ++incomplete_;
  skip(row);
}

bool MissingValues::tolerates(Role role) const {
  return role != Role::other && (options_.missing == Missing::zero || options_.missing == Missing::fill);
}

void MissingValues::scan(const Column& column, const Survey& survey, const Names& fields, Role role) {
  for (int64_t row = 0; !tolerates(role) && row < column.rows(); ++row) {
    if ((survey.marks[static_cast<size_t>(row)] & Survey::gap) == 0) continue;
    const auto first_gap = [&] {
      return at::isfinite(column.take(std::array{row}).to(options_.type).view(-1))
          .to(at::kByte)
          .argmin()
          .item<int64_t>();
    };
    report(row, fields, options_.missing == Missing::drop_row ? 0 : first_gap(), role);
  }
}

Rows MissingValues::usable_rows() const {
  Rows usable;
  for (size_t row = 0; row < dropped_.size(); ++row) {
    if (!dropped_[row]) usable.push_back(static_cast<int64_t>(row));
  }
  if (usable.empty()) {
    throw InputError(file_.name(), ": no row is whole and long enough. Check ", option("input"), " and ",
                     option("label"), ".");
  }
  if (incomplete_ > 0) {
    log(Level::warning, concat(file_.name(), ": left out ", counted(incomplete_, "row"), " with missing values."));
  }
  return usable;
}

std::pair<int64_t, int64_t> locate(const Column& column, RowSpan rows, int64_t index) {
  for (const int64_t row : rows) {
    if (index < column.values_in(row)) return {row, index};
    index -= column.values_in(row);
  }
  throw Error("a value is outside its block");
}

}  // namespace lockstep::detail
