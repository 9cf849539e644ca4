#include <algorithm>

#include <lockstep/io/arrays/kinds.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {

Array::Array(Recipe recipe) : recipe_(std::move(recipe)), row_values_(c10::multiply_integers(row_shape())) {}

ArrayPointer Array::make(Recipe recipe) {
  return recipe.parts.empty() ? make_stored_array(std::move(recipe)) : make_derived_array(std::move(recipe));
}

at::Tensor Array::room_for(int64_t count) const {
  constexpr double worth_asking = 1 << 28;
  if (const double bytes = static_cast<double>(count) * static_cast<double>(row_bytes()); bytes > worth_asking) {
    require_memory(bytes,
                   concat(counted(count, "row"), " of shape ", row_shape(),
                          recipe_.file.empty() ? "" : concat(" from ", quote(recipe_.file.string()))),
                   concat("Lower ", option("in-memory"), " or ", option("batch-size"), ", or use less data."));
  }
  std::vector<int64_t> sizes = recipe_.sizes;
  sizes.front() = count;
  return at::empty(sizes, type());
}

at::Tensor Array::slice(int64_t first, int64_t count) const {
  at::Tensor values = room_for(count);
  if (count > 0) read(first, count, bytes_of(values));
  return values;
}

at::Tensor Array::take(std::span<const int64_t> rows) const {
  at::Tensor values = room_for(std::ssize(rows));
  for (size_t begin = 0, end = 0; begin < rows.size(); begin = end) {
    for (++end; end < rows.size() && rows[end] == rows[end - 1] + 1;) ++end;
    if (end + 1 < rows.size()) expect(rows[end + 1]);
    read(rows[begin], static_cast<int64_t>(end - begin), bytes_of(values) + (begin * static_cast<size_t>(row_bytes())));
  }
  return values;
}

int64_t bytes_on_disk(const Array& array) {
  int64_t bytes = array.recipe().file.empty() ? 0 : array.rows() * array.row_bytes();
  for (const ArrayPointer& part : array.recipe().parts) bytes += bytes_on_disk(*part);
  return bytes;
}

ArrayPointer load_into_memory(const ArrayPointer& array) {
  if (bytes_on_disk(*array) == 0) return array;
  if (array->recipe().parts.empty()) return array_of(array->all());
  Recipe recipe = array->recipe();
  for (ArrayPointer& part : recipe.parts) part = load_into_memory(part);
  return Array::make(std::move(recipe));
}

void swap_bytes(std::byte* values, size_t bytes, size_t element_bytes) {
  for (size_t at = 0; element_bytes > 1 && at < bytes; at += element_bytes) {
    std::reverse(values + at, values + at + element_bytes);
  }
}

}  // namespace lockstep::detail
