#include <cmath>

#include <ATen/ops/isfinite.h>

#include <lockstep/io/features/missing_values.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {

void MissingValues::report(int64_t row, const Names& fields, int64_t index, Role role) {
  if (options_.missing != Missing::drop_row) {
    throw InputError(
        file_.place_among(row, fields, index), " is empty, NaN or infinite. Fill it in, or pass ",
        option("missing", "drop"), " to leave such rows out",
        role == Role::input_number ? concat(" or ", option("missing", "zero"), " to read them as 0.") : ".");
  }
  if (!dropped_[static_cast<size_t>(row)]) ++incomplete_;
  skip(row);
}

// Whole numbers are read too, so that a damaged chunk shows now and not in the middle of training.
void MissingValues::scan(const Column& column, const Names& fields, Role role) {
  const bool tolerated = role == Role::input_number && options_.missing == Missing::zero;
  column.for_each_block(first_rows(column.rows()), [&](RowSpan rows, const at::Tensor& block) {
    if (tolerated || !block.is_floating_point()) return;
    const at::Tensor values = block.to(options_.type).view(-1);
    if (std::isfinite(values.sum().item<double>())) return;
    const at::Tensor finite = at::isfinite(values);
    std::span<bool> rest = values_of<bool>(finite);
    for (const int64_t row : rows) {
      const std::span<bool> own = rest.first(static_cast<size_t>(column.values_in(row)));
      if (const auto gap = std::ranges::find(own, false); gap != own.end())
        report(row, fields, gap - own.begin(), role);
      rest = rest.subspan(own.size());
    }
  });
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
