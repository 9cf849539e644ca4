#include <algorithm>
#include <cstring>
#include <numeric>

#include <lockstep/io/arrays/kinds.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::detail {
namespace {

using Kind = Recipe::Kind;

void read_as(at::ScalarType type, const Array& array, int64_t first, int64_t count, std::byte* into) {
  if (array.type() == type) {
    array.read(first, count, into);
    return;
  }
  const at::Tensor values = array.slice(first, count).to(type);
  std::memcpy(into, values.const_data_ptr(), values.nbytes());
}

class StackedArray final : public Array {
 public:
  explicit StackedArray(Recipe given) : Array(std::move(given)) {
    for (const ArrayPointer& part : recipe().parts) starts_.push_back(starts_.back() + part->rows());
  }

  void read(int64_t first, int64_t count, std::byte* into) const override {
    auto part = static_cast<size_t>(std::ranges::upper_bound(starts_, first) - starts_.begin() - 1);
    for (int64_t done = 0; done < count; ++part) {
      const int64_t here = std::min(count - done, starts_[part + 1] - first - done);
      if (here == 0) continue;
      read_as(type(), *recipe().parts[part], first + done - starts_[part], here, into + (done * row_bytes()));
      done += here;
    }
  }

 private:
  std::vector<int64_t> starts_{0};
};

class JoinedArray final : public Array {
 public:
  using Array::Array;

  void read(int64_t first, int64_t count, std::byte* into) const override {
    for (const ArrayPointer& part : recipe().parts) {
      const int64_t width = part->row_values() * static_cast<int64_t>(c10::elementSize(type()));
      std::vector<std::byte> block(static_cast<size_t>(count * width));
      read_as(type(), *part, first, count, block.data());
      for (int64_t row = 0; row < count; ++row) {
        std::copy_n(block.data() + (row * width), width, into + (row * row_bytes()));
      }
      into += width;
    }
  }
};

class PickedArray final : public Array {
 public:
  using Array::Array;

  void read(int64_t first, int64_t count, std::byte* into) const override {
    const Array& matrix = *recipe().parts.front();
    const at::Tensor whole = matrix.slice(first, count);
    const int64_t width = whole.element_size();
    for (int64_t row = 0; row < count; ++row) {
      const std::byte* from = bytes_of(whole) + (row * matrix.row_bytes());
      for (const int64_t column : values_of<int64_t>(recipe().tensor)) {
        into = std::copy_n(from + (column * width), width, into);
      }
    }
  }
};

class FlattenedArray final : public Array {
 public:
  using Array::Array;

  void read(int64_t first, int64_t count, std::byte* into) const override {
    const Array& outer = *recipe().parts.front();
    const int64_t length = outer.row_shape().front();
    const int64_t skipped = first % length;
    const at::Tensor covering = outer.slice(first / length, (skipped + count + length - 1) / length);
    std::copy_n(bytes_of(covering) + (skipped * row_bytes()), count * row_bytes(), into);
  }
};

class SparseArray final : public Array {
 public:
  using Array::Array;

  void read(int64_t first, int64_t count, std::byte* into) const override {
    std::memset(into, 0, static_cast<size_t>(count * row_bytes()));
    if (type() == at::kDouble) {
      scatter(first, count, reinterpret_cast<double*>(into));
    } else {
      scatter(first, count, reinterpret_cast<float*>(into));
    }
  }

 private:
  // A column that is listed twice in a row adds up, as in SciPy.
  template <class Number>
  void scatter(int64_t first, int64_t count, Number* dense) const {
    const int64_t* starts = recipe().tensor.const_data_ptr<int64_t>() + first;
    const at::Tensor values = recipe().parts[0]->slice(starts[0], starts[count] - starts[0]).to(type());
    const at::Tensor columns = recipe().parts[1]->slice(starts[0], starts[count] - starts[0]).to(at::kLong);
    const auto* value = values.const_data_ptr<Number>();
    const auto* column = columns.const_data_ptr<int64_t>();
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t left = starts[row + 1] - starts[row]; left > 0; --left, ++value, ++column) {
        if (*column < 0 || *column >= row_values()) {
          throw InputError(recipe().name, ", row ", first + row, " has a value in column ", *column, " of ",
                           row_values(), ". The matrix is damaged; write it again.");
        }
        dense[(row * row_values()) + *column] += *value;
      }
    }
  }
};

bool fit_together(const Array& values, const Array& indices, std::span<const int64_t> starts) {
  return values.row_shape().empty() && indices.row_shape().empty() && indices.holds_integers() && starts.size() >= 2 &&
         starts.front() == 0 && std::ranges::is_sorted(starts) &&
         starts.back() <= std::min(values.rows(), indices.rows());
}

[[noreturn]] void refuse_sparse_parts(const std::string& name) {
  throw InputError(name, " is a sparse matrix whose parts do not fit each other. Write it again.");
}

at::ScalarType common_type(const std::vector<ArrayPointer>& parts) {
  const auto all = [&](auto test) { return std::ranges::all_of(parts, test); };
  if (all([&](const ArrayPointer& part) { return part->type() == parts.front()->type(); }))
    return parts.front()->type();
  return all([](const ArrayPointer& part) { return part->holds_integers(); }) ? at::kLong : at::kDouble;
}

}  // namespace

ArrayPointer make_derived_array(Recipe recipe) {
  switch (recipe.kind) {
    case Kind::stacked:
      return std::make_shared<StackedArray>(std::move(recipe));
    case Kind::joined:
      return std::make_shared<JoinedArray>(std::move(recipe));
    case Kind::picked:
      return std::make_shared<PickedArray>(std::move(recipe));
    case Kind::flattened:
      return std::make_shared<FlattenedArray>(std::move(recipe));
    default:
      return std::make_shared<SparseArray>(std::move(recipe));
  }
}

ArrayPointer stack_arrays(std::vector<ArrayPointer> parts) {
  if (parts.size() == 1) return parts.front();
  Recipe recipe{.kind = Kind::stacked, .sizes = parts.front()->recipe().sizes, .type = common_type(parts)};
  for (size_t i = 1; i < parts.size(); ++i) recipe.sizes.front() += parts[i]->rows();
  recipe.parts = std::move(parts);
  return Array::make(std::move(recipe));
}

ArrayPointer join_arrays(std::vector<ArrayPointer> parts, at::ScalarType type) {
  Recipe recipe{.kind = Kind::joined, .sizes = {parts.front()->rows(), 0}, .type = type};
  for (const ArrayPointer& part : parts) recipe.sizes.back() += part->row_values();
  recipe.parts = std::move(parts);
  return Array::make(std::move(recipe));
}

ArrayPointer pick_columns(ArrayPointer matrix, const std::vector<int64_t>& columns) {
  return Array::make({.kind = Kind::picked,
                      .sizes = {matrix->rows(), std::ssize(columns)},
                      .type = matrix->type(),
                      .tensor = to_tensor(columns),
                      .parts = {std::move(matrix)}});
}

ArrayPointer flatten_rows(ArrayPointer array) {
  Recipe recipe = array->recipe();
  if (recipe.kind != Kind::memory && recipe.kind != Kind::raw_file) {
    recipe = {.kind = Kind::flattened, .sizes = recipe.sizes, .type = recipe.type, .parts = {std::move(array)}};
  }
  recipe.sizes[1] *= recipe.sizes[0];
  recipe.sizes.erase(recipe.sizes.begin());
  return Array::make(std::move(recipe));
}

ArrayPointer sparse_array_by_columns(const Array& values, const Array& rows, const at::Tensor& starts, int64_t height,
                                     std::string name) {
  const std::span<int64_t> column_starts = values_of<int64_t>(starts);
  if (height < 1 || !fit_together(values, rows, column_starts)) refuse_sparse_parts(name);
  const int64_t count = column_starts.back();
  require_memory((32 * static_cast<double>(count)) + (24 * static_cast<double>(height)),
                 concat(name, " is stored by columns, and turning it into rows"), "Convert it with tocsr().");

  const at::Tensor row_of = rows.slice(0, count).to(at::kLong);
  std::vector<int64_t> row_starts(static_cast<size_t>(height) + 1);
  for (const int64_t row : values_of<int64_t>(row_of)) {
    if (row < 0 || row >= height) refuse_sparse_parts(name);
    ++row_starts[static_cast<size_t>(row) + 1];
  }
  std::partial_sum(row_starts.begin(), row_starts.end(), row_starts.begin());

  const at::Tensor by_columns = values.slice(0, count);
  const at::Tensor by_rows = values.room_for(count);
  const at::Tensor columns = at::empty({count}, at::kInt);
  std::vector<int64_t> next = row_starts;
  const int64_t bytes = values.row_bytes();
  for (size_t column = 0; column + 1 < column_starts.size(); ++column) {
    for (int64_t from = column_starts[column]; from < column_starts[column + 1]; ++from) {
      const int64_t to = next[static_cast<size_t>(row_of.const_data_ptr<int64_t>()[from])]++;
      std::copy_n(bytes_of(by_columns) + (from * bytes), bytes, bytes_of(by_rows) + (to * bytes));
      columns.data_ptr<int32_t>()[to] = static_cast<int32_t>(column);
    }
  }
  return sparse_array(array_of(by_rows), array_of(columns), to_tensor(row_starts), starts.numel() - 1, std::move(name));
}

ArrayPointer sparse_array(ArrayPointer values, ArrayPointer columns, const at::Tensor& starts, int64_t width,
                          std::string name) {
  constexpr int64_t widest = int64_t{1} << 24;
  const std::span<int64_t> offsets = values_of<int64_t>(starts);
  if (!fit_together(*values, *columns, offsets)) refuse_sparse_parts(name);
  if (width < 1 || width > widest) {
    throw InputError(name, " has ", counted(width, "column"), ", and the limit is ", widest, ". Keep fewer.");
  }
  return Array::make({.kind = Kind::sparse,
                      .sizes = {std::ssize(offsets) - 1, width},
                      .type = values->type() == at::kDouble ? at::kDouble : at::kFloat,
                      .tensor = starts,
                      .parts = {std::move(values), std::move(columns)},
                      .name = std::move(name)});
}

}  // namespace lockstep::detail
