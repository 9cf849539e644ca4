#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <lockstep/runtime/tensor.h>

// A value's rows are its [batch, length] positions, numbered sample by sample. Its other axes are its features. Packed,
// it has some of its rows along the first axis, and then the features in their order.
namespace lockstep::exported {

/// Rows in rising order. It is shared, as most values have the very rows of their neighbours.
using RowSet = std::shared_ptr<const std::vector<int64_t>>;

inline RowSet make_rows(std::vector<int64_t> rows) {
  return std::make_shared<const std::vector<int64_t>>(std::move(rows));
}
/// Either may be null.
RowSet unite(const RowSet& one, const RowSet& other);

struct RowLayout {
  at::DimVector sizes;
  int64_t batch = 0;
  int64_t length = 0;
  /// They are the same if batch and length are flattened into one axis.
  int64_t batch_axis = 0;
  int64_t length_axis = 1;

  int64_t rank() const { return std::ssize(sizes); }
  int64_t rows() const { return batch * length; }
  bool is_flat() const { return batch_axis == length_axis; }
  bool is_row_axis(int64_t axis) const { return axis == batch_axis || axis == length_axis; }
  /// Where a feature's axis is in the packed value.
  int64_t packed_axis(int64_t axis) const;
  at::DimVector packed_sizes(int64_t rows) const;
  bool has_rows_of(const RowLayout& other) const;
  /// Whether a tensor of these sizes broadcasts against the value without changing its rows.
  bool admits(at::IntArrayRef other) const;

  RowLayout with_sizes(at::IntArrayRef changed) const;
  /// After one of its features' axes is taken away.
  RowLayout without_axis(int64_t axis) const;
  /// Nothing if that mixes rows with features.
  std::optional<RowLayout> reshaped(at::IntArrayRef shape) const;

  RowSet all_rows() const;
  /// Those rows of a tensor that it admits. One that is the same for all rows gets a single row.
  at::Tensor pack(const at::Tensor& whole, const RowSet& rows) const;
  /// From all its rows.
  at::Tensor unpack(const at::Tensor& packed) const;
};

at::Tensor indices_on(c10::Device device, const std::vector<int64_t>& indices);

/// The rows `wanted` of a packed value that has `held`.
at::Tensor take_rows(const at::Tensor& packed, const RowSet& held, const RowSet& wanted);

}  // namespace lockstep::exported
