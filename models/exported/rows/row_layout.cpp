#include <algorithm>
#include <numeric>

#include <ATen/ops/tensor.h>

#include <lockstep/models/exported/rows/row_layout.h>
#include <lockstep/trainers/operators.h>

namespace lockstep::exported {
namespace {

int64_t product(at::IntArrayRef sizes, int64_t begin, int64_t end) {
  return end > begin ? c10::multiply_integers(sizes.begin() + begin, sizes.begin() + end) : 1;
}

}  // namespace

RowSet unite(const RowSet& one, const RowSet& other) {
  if (!one || one == other) return other;
  if (!other) return one;
  std::vector<int64_t> both;
  std::ranges::set_union(*one, *other, std::back_inserter(both));
  if (both.size() == one->size()) return one;
  return both.size() == other->size() ? other : make_rows(std::move(both));
}

int64_t RowLayout::packed_axis(int64_t axis) const {
  return 1 + axis - (batch_axis < axis ? 1 : 0) - (!is_flat() && length_axis < axis ? 1 : 0);
}

at::DimVector RowLayout::packed_sizes(int64_t count) const {
  at::DimVector packed{count};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (!is_row_axis(axis)) packed.push_back(sizes[axis]);
  }
  return packed;
}

bool RowLayout::has_rows_of(const RowLayout& other) const {
  return rank() == other.rank() && batch == other.batch && length == other.length && batch_axis == other.batch_axis &&
         length_axis == other.length_axis;
}

bool RowLayout::admits(at::IntArrayRef other) const {
  const auto fits = [&](int64_t axis) {
    const int64_t own = axis - rank() + std::ssize(other);
    return own < 0 || other[own] == 1 || other[own] == sizes[axis];
  };
  return std::ssize(other) <= rank() && fits(batch_axis) && fits(length_axis);
}

RowLayout RowLayout::with_sizes(at::IntArrayRef changed) const {
  RowLayout layout = *this;
  layout.sizes.assign(changed.begin(), changed.end());
  return layout;
}

RowLayout RowLayout::without_axis(int64_t axis) const {
  RowLayout layout = *this;
  layout.sizes.erase(layout.sizes.begin() + axis);
  layout.batch_axis -= batch_axis > axis ? 1 : 0;
  layout.length_axis -= length_axis > axis ? 1 : 0;
  return layout;
}

// A reshape keeps the order of the elements. So the rows stay whole if as many features come before the batch, and
// between batch and length, as did before. Where sizes of 1 allow several such readings, each is right.
std::optional<RowLayout> RowLayout::reshaped(at::IntArrayRef shape) const {
  if (shape == at::IntArrayRef(sizes)) return *this;
  if (length_axis < batch_axis) return std::nullopt;
  const int64_t before = product(sizes, 0, batch_axis);
  const int64_t between = product(sizes, batch_axis + 1, length_axis);
  RowLayout layout = with_sizes(shape);
  for (int64_t& first = layout.batch_axis = 0; first < layout.rank(); ++first) {
    if (product(shape, 0, first) != before) continue;
    for (int64_t& second = layout.length_axis = first + 1; second < layout.rank(); ++second) {
      if (shape[first] == batch && shape[second] == length && product(shape, first + 1, second) == between)
        return layout;
    }
    layout.length_axis = first;
    if (between == 1 && shape[first] == rows()) return layout;
  }
  return std::nullopt;
}

RowSet RowLayout::all_rows() const {
  std::vector<int64_t> all(static_cast<size_t>(rows()));
  std::iota(all.begin(), all.end(), 0);
  return make_rows(std::move(all));
}

at::Tensor RowLayout::pack(const at::Tensor& whole, const RowSet& wanted) const {
  at::Tensor moved = whole;
  while (moved.dim() < rank()) moved = moved.unsqueeze(0);
  moved = is_flat() ? moved.movedim(batch_axis, 0) : moved.movedim({batch_axis, length_axis}, {0, 1});
  at::Tensor by_rows = is_flat() ? moved : moved.flatten(0, 1);
  if (by_rows.size(0) == 1 || (by_rows.size(0) == rows() && std::ssize(*wanted) == rows())) return by_rows;
  std::vector<int64_t> indices = *wanted;
  if (by_rows.size(0) != rows()) {
    for (int64_t& row : indices) row = moved.size(0) == 1 ? row % length : row / length;
  }
  return by_rows.index_select(0, indices_on(whole.device(), indices));
}

at::Tensor RowLayout::unpack(const at::Tensor& packed) const {
  return is_flat() ? packed.movedim(0, batch_axis)
                   : packed.unflatten(0, {batch, length}).movedim({0, 1}, {batch_axis, length_axis});
}

at::Tensor indices_on(c10::Device device, const std::vector<int64_t>& indices) {
  return detail::upload(at::tensor(indices, at::kLong), device);
}

at::Tensor take_rows(const at::Tensor& packed, const RowSet& held, const RowSet& wanted) {
  if (held->size() == wanted->size()) return packed;
  std::vector<int64_t> places;
  auto at = held->begin();
  for (const int64_t row : *wanted) places.push_back((at = std::find(at, held->end(), row)) - held->begin());
  return packed.index_select(0, indices_on(packed.device(), places));
}

}  // namespace lockstep::exported
