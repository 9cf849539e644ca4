#include <cstring>
#include <numeric>

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/files.h>

namespace lockstep::detail {

Column Column::of_spans(ArrayPointer values, std::span<const Span> spans) {
  Column column{.values = std::move(values), .spans = at::empty({std::ssize(spans), 2}, at::kLong)};
  if (!spans.empty()) std::memcpy(column.spans.data_ptr(), spans.data(), spans.size_bytes());
  return column;
}

Column Column::of_starts(ArrayPointer values, std::span<const int64_t> starts) {
  std::vector<Span> spans;
  for (size_t i = 1; i < starts.size(); ++i) {
    spans.push_back({.begin = starts[i - 1], .length = starts[i] - starts[i - 1]});
  }
  return of_spans(std::move(values), spans);
}

Column Column::of_files(std::span<const fs::path> files) {
  std::vector<int64_t> starts{0};
  std::vector<int64_t> stamps;
  std::string names;
  for (const fs::path& file : files) {
    const bool is_a_name = file.native().find('\0') == std::string::npos;
    const FileState state = is_a_name ? state_of(file).value_or(FileState()) : FileState();
    starts.push_back(starts.back() + state.size);
    stamps.push_back(state.stamp);
    names += (is_a_name ? file.native() : "") + '\0';
  }
  return of_starts(Array::make({.kind = Recipe::Kind::files,
                                .sizes = {starts.back()},
                                .type = at::kByte,
                                .tensor = at::stack({to_tensor(starts).slice(0, 1), to_tensor(stamps)}),
                                .name = std::move(names)}),
                   starts);
}

std::span<const Span> Column::all_spans() const {
  return {static_cast<const Span*>(spans.const_data_ptr()), static_cast<size_t>(spans.size(0))};
}

Column Column::as_sequences() const {
  if (is_sequences()) return *this;
  const bool scalars = values->row_shape().empty();
  const int64_t length = scalars ? 1 : values->row_shape().front();
  std::vector<Span> even;
  for (int64_t row = 0; row < rows(); ++row) even.push_back({.begin = row * length, .length = length});
  return of_spans(scalars ? values : flatten_rows(values), even);
}

at::Tensor Column::take(std::span<const int64_t> rows) const {
  if (!is_sequences()) return values->take(rows);
  int64_t total = 0;
  for (const int64_t row : rows) total += span(row).length;
  at::Tensor taken = values->room_for(total);
  std::byte* into = bytes_of(taken);
  for (const int64_t row : rows) {
    const auto [begin, length] = span(row);
    if (length > 0) values->read(begin, length, into);
    into += length * values->row_bytes();
  }
  return taken;
}

void Column::for_each_block(std::span<const int64_t> rows, const BlockVisitor& visit) const {
  constexpr int64_t block_values = int64_t{1} << 16;
  while (!rows.empty()) {
    size_t count = 0;
    for (int64_t taken = 0; count < rows.size() && taken < block_values; ++count) taken += 1 + values_in(rows[count]);
    visit(rows.first(count), take(rows.first(count)));
    rows = rows.subspan(count);
  }
}

Column Column::with_spans(const std::function<Span(int64_t, Span)>& change) const {
  std::vector<Span> changed;
  for (int64_t row = 0; row < rows(); ++row) changed.push_back(change(row, span(row)));
  return of_spans(values, changed);
}

}  // namespace lockstep::detail
