#pragma once

#include <functional>

#include <lockstep/io/arrays/array.h>

namespace lockstep::detail {

/// Consecutive rows of an array.
struct Span {
  int64_t begin = 0;
  int64_t length = 0;
};

/// The numbers of a field. Each sample is one row of `values`, or with `spans` a sequence of its rows.
struct Column {
  ArrayPointer values;
  /// A begin and a length for each sample. They may overlap, and leave rows out.
  at::Tensor spans;

  static Column of_spans(ArrayPointer values, std::span<const Span> spans);
  /// Sequence i is from `starts[i]` to `starts[i + 1]`.
  static Column of_starts(ArrayPointer values, std::span<const int64_t> starts);

  /// Each sample is the bytes of a file, which are read when needed. A file that is not there has none.
  static Column of_files(std::span<const std::filesystem::path> files);

  bool is_sequences() const { return spans.defined(); }
  int64_t rows() const { return is_sequences() ? spans.size(0) : values->rows(); }
  std::span<const Span> all_spans() const;
  Span span(int64_t row) const { return all_spans()[static_cast<size_t>(row)]; }

  /// With each row's first dimension as its length. A single number is a sequence of one.
  Column as_sequences() const;
  /// The values of these samples, one after another.
  at::Tensor take(std::span<const int64_t> rows) const;
  int64_t values_in(int64_t row) const { return values->row_values() * (is_sequences() ? span(row).length : 1); }

  /// Goes over many samples in bounded memory. `visit` gets some of `rows`, and their values as from `take`.
  using BlockVisitor = std::function<void(std::span<const int64_t> rows, const at::Tensor& values)>;
  void for_each_block(std::span<const int64_t> rows, const BlockVisitor& visit) const;
  /// The same sequences, each changed by `change`.
  Column with_spans(const std::function<Span(int64_t row, Span)>& change) const;
};

}  // namespace lockstep::detail
