#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/io/files/sizes.h>
#include <lockstep/runtime/tensor.h>

// Rows of numbers that may be in memory, still in a file, sparse, or made of other arrays.
namespace lockstep::detail {

class Array;
using ArrayPointer = std::shared_ptr<const Array>;

/// All that an array is made from, so that another rank can make it again.
struct Recipe {
  enum class Kind : uint8_t { memory, raw_file, hdf5, hdf5_lists, files, sparse, stacked, joined, picked, flattened };

  Kind kind = Kind::memory;
  std::vector<int64_t> sizes;
  at::ScalarType type = at::kFloat;
  /// The values of an array in memory; where the rows of a sparse one, or HDF5's lists, start; the picked columns; or
  /// where each of the files ends, and its stamp.
  at::Tensor tensor;
  std::vector<ArrayPointer> parts;
  std::filesystem::path file;
  /// Of the data set in the file; of the files, each ended by a NUL; or for messages.
  std::string name;
  int64_t offset = 0;
  bool big_endian = false;
  /// The state of the file when it was first opened.
  int64_t stamp = 0;
};

/// Any thread may read it.
class Array {
 public:
  explicit Array(Recipe recipe);
  virtual ~Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  static ArrayPointer make(Recipe recipe);
  const Recipe& recipe() const { return recipe_; }

  int64_t rows() const { return recipe_.sizes.front(); }
  at::IntArrayRef row_shape() const { return at::IntArrayRef(recipe_.sizes).slice(1); }
  int64_t row_values() const { return row_values_; }
  int64_t row_bytes() const { return row_values_ * static_cast<int64_t>(c10::elementSize(type())); }
  at::ScalarType type() const { return recipe_.type; }
  bool holds_integers() const { return !c10::isFloatingType(type()); }

  virtual void read(int64_t first, int64_t count, std::byte* into) const = 0;
  /// Says that the row is about to be read.
  virtual void expect(int64_t /*row*/) const {}
  /// These return tensors of their own.
  at::Tensor slice(int64_t first, int64_t count) const;
  at::Tensor take(std::span<const int64_t> rows) const;
  at::Tensor all() const { return slice(0, rows()); }
  at::Tensor room_for(int64_t count) const;

 private:
  Recipe recipe_;
  int64_t row_values_;
};

ArrayPointer array_of(const at::Tensor& values);
/// The rows of all parts, one part after another. Their rows must have one shape.
ArrayPointer stack_arrays(std::vector<ArrayPointer> parts);
/// The parts' rows flattened and put side by side. They must have equally many.
ArrayPointer join_arrays(std::vector<ArrayPointer> parts, at::ScalarType type);
ArrayPointer pick_columns(ArrayPointer matrix, const std::vector<int64_t>& columns);
/// The first two dimensions as one.
ArrayPointer flatten_rows(ArrayPointer array);
/// Compressed sparse rows: row r is `starts[r]` to `starts[r + 1]` of the values and their columns.
ArrayPointer sparse_array(ArrayPointer values, ArrayPointer columns, const at::Tensor& starts, int64_t width,
                          std::string name);

/// The same from compressed sparse columns, which are turned into rows in memory.
ArrayPointer sparse_array_by_columns(const Array& values, const Array& rows, const at::Tensor& starts, int64_t height,
                                     std::string name);

/// What is still in files, but for whole files, which stay there.
int64_t bytes_on_disk(const Array& array);
/// The same array with nothing left in files. A sparse one stays sparse.
ArrayPointer load_into_memory(const ArrayPointer& array);

void swap_bytes(std::byte* values, size_t bytes, size_t element_bytes);

inline std::byte* bytes_of(const at::Tensor& tensor) { return static_cast<std::byte*>(tensor.data_ptr()); }

/// The values of a contiguous CPU tensor.
template <class Number>
std::span<Number> values_of(const at::Tensor& tensor) {
  return {tensor.data_ptr<Number>(), static_cast<size_t>(tensor.numel())};
}

/// A copy that is aligned, and that a node's ranks can share.
template <class Number>
at::Tensor to_tensor(const std::vector<Number>& values) {
  at::Tensor tensor = at::empty({std::ssize(values)}, c10::CppTypeToScalarType<Number>::value);
  std::ranges::copy(values, tensor.data_ptr<Number>());
  return tensor;
}

}  // namespace lockstep::detail
