#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <fcntl.h>

#include <lockstep/io/arrow/conversion.h>
#include <lockstep/runtime/console.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::detail {
namespace {

// What the converted values are. In the cache it follows them.
struct ValueLayout {
  at::ScalarType type = at::kByte;
  /// Of a row; for lists, of an item.
  std::vector<int64_t> shape;
  /// Of each row's list, unless all are equally long.
  std::vector<int64_t> lengths;

  Column column_of(Recipe values, int64_t rows) const {
    std::vector<int64_t> starts(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
    values.type = type;
    values.sizes = shape;
    values.sizes.insert(values.sizes.begin(), lengths.empty() ? rows : starts.back());
    if (values.tensor.defined()) values.tensor = values.tensor.view(type).view(values.sizes);
    ArrayPointer array = Array::make(std::move(values));
    return lengths.empty() ? Column{.values = std::move(array)} : Column::of_starts(std::move(array), starts);
  }
};

class Sink {
 public:
  virtual ~Sink() = default;
  /// False if it is full.
  virtual bool append(std::string_view bytes) = 0;
  virtual void start_over() = 0;
};

class MemorySink final : public Sink {
 public:
  explicit MemorySink(size_t limit) : limit_(limit) {}

  bool append(std::string_view bytes) override {
    size_ += bytes.size();
    if (size_ <= limit_) pieces_.emplace_back(bytes);
    return size_ <= limit_;
  }
  void start_over() override { *this = MemorySink(limit_); }

  at::Tensor take() {
    at::Tensor all = at::empty({static_cast<int64_t>(size_)}, at::kByte);
    auto* into = static_cast<char*>(all.data_ptr());
    for (std::string& piece : pieces_) into = std::ranges::copy(std::exchange(piece, {}), into).out;
    return all;
  }

 private:
  size_t limit_;
  size_t size_ = 0;
  std::vector<std::string> pieces_;
};

class FileSink final : public Sink {
 public:
  explicit FileSink(const File& file) : file_(file) {}

  bool append(std::string_view bytes) override {
    file_.write_at(size_, bytes.data(), bytes.size());
    size_ += bytes.size();
    return true;
  }
  // A later try has a wider type, and so writes over all.
  void start_over() override { size_ = 0; }

 private:
  const File& file_;
  size_t size_ = 0;
};

template <class Number>
std::string_view as_text(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

// False if a value would change.
template <class Number>
bool interleave(std::span<const ArrowChunk> chunks, std::vector<Number>& values) {
  values.resize(chunks.front().numbers.size() * chunks.size());
  bool is_exact = true;
  for (size_t column = 0; column < chunks.size(); ++column) {
    const ArrowChunk& chunk = chunks[column];
    if (std::is_integral_v<Number> && chunk.integers.size() != chunk.numbers.size()) return false;
    for (size_t row = 0; row < chunk.numbers.size(); ++row) {
      Number& value = values[(row * chunks.size()) + column];
      if constexpr (std::is_integral_v<Number>) {
        value = static_cast<Number>(chunk.integers[row]);
        is_exact &= value == chunk.integers[row];
      } else {
        value = static_cast<Number>(chunk.numbers[row]);
        is_exact &= !(std::abs(value - chunk.numbers[row]) > 0);
      }
    }
  }
  return is_exact;
}

class Conversion {
 public:
  Conversion(const ArrowFiles& files, const Names& fields, Sink& sink, std::string announcement)
      : files_(files),
        fields_(fields),
        first_(files.column(fields.front())),
        sink_(sink),
        bar_(std::move(announcement)) {}

  /// Nothing if the sink is full.
  std::optional<ValueLayout> run() {
    const bool is_whole = fields_.size() == 1 && first_.kind == ArrowColumn::Kind::integers;
    if (first_.kind == ArrowColumn::Kind::bytes) {
      copy_bytes();
    } else if (!is_whole || !(tries<uint8_t>() || tries<int32_t>() || tries<int64_t>())) {
      std::ignore = tries<float>() || tries<double>();
    }
    return is_full_ ? std::nullopt : std::optional(std::move(layout_));
  }

 private:
  void copy_bytes() {
    is_full_ = !files_.scan(fields_, ArrowReader::As::text, [&](int64_t rows, std::span<const ArrowChunk> chunks) {
      advance(rows);
      return std::ranges::all_of(chunks.front().texts, [&](std::string_view bytes) {
        layout_.lengths.push_back(std::ssize(bytes));
        return sink_.append(bytes);
      });
    });
  }

  // False if a wider type is needed.
  template <class Number>
  bool tries() {
    sink_.start_over();
    layout_ = {.type = c10::CppTypeToScalarType<Number>::value};
    done_ = 0;
    std::optional<std::vector<int64_t>> inner;
    std::vector<Number> values;
    const bool ended =
        files_.scan(fields_, ArrowReader::As::numbers, [&](int64_t rows, std::span<const ArrowChunk> chunks) {
          if (!interleave(chunks, values)) return false;
          if (first_.is_list) note_lists(chunks.front(), inner);
          advance(rows);
          is_full_ = !sink_.append(as_text(values));
          return !is_full_;
        });
    if (!ended) return is_full_;
    layout_.shape = inner.value_or(std::vector<int64_t>());
    std::vector<int64_t>& lengths = layout_.lengths;
    if (fields_.size() > 1) layout_.shape = {std::ssize(fields_)};
    if (!lengths.empty() && lengths.front() > 0 && std::ranges::count(lengths, lengths.front()) == std::ssize(lengths))
      layout_.shape.insert(layout_.shape.begin(), std::exchange(lengths, {}).front());
    return true;
  }

  void note_lists(const ArrowChunk& chunk, std::optional<std::vector<int64_t>>& inner) {
    layout_.lengths.insert(layout_.lengths.end(), chunk.lengths.begin(), chunk.lengths.end());
    if (chunk.numbers.empty() && chunk.inner_sizes.empty()) return;
    if (!inner) inner = chunk.inner_sizes;
    if (chunk.inner_sizes == *inner && std::ranges::all_of(*inner, [](int64_t size) { return size > 0; })) return;
    const auto [path, row] = files_.locate(done_);
    throw InputError(quote_path(path), ": ", quote(first_.name), " has inner lists of different lengths, from row ",
                     row, " on. Only the outer list may vary in length.");
  }

  void advance(int64_t rows) {
    done_ += rows;
    bar_.show(static_cast<double>(done_) / static_cast<double>(files_.rows()));
  }

  const ArrowFiles& files_;
  const Names& fields_;
  const ArrowColumn& first_;
  Sink& sink_;
  ProgressBar bar_;
  ValueLayout layout_;
  int64_t done_ = 0;
  bool is_full_ = false;
};

void convert_into(const File& file, const ArrowFiles& files, const Names& fields) {
  FileSink sink(file);
  const ValueLayout layout =
      Conversion(files, fields, sink, concat("Converting ", counted(files.rows(), "row"), " for the cache"))
          .run()
          .value();
  sink.append(as_text(layout.lengths));
  sink.append(as_text(layout.shape));
  sink.append(as_text(
      std::vector<int64_t>{std::ssize(layout.lengths), std::ssize(layout.shape), static_cast<int64_t>(layout.type)}));
}

Column read_converted(const fs::path& entry, int64_t rows) {
  const File file(entry, O_RDONLY);
  size_t end = file.size();
  const auto damaged = [&] { return InputError(quote_path(entry), " in the cache is damaged. Remove it."); };
  const auto take_last = [&](int64_t count) {
    if (count < 0 || static_cast<size_t>(count) > end / sizeof(int64_t)) throw damaged();
    std::vector<int64_t> words(static_cast<size_t>(count));
    end -= as_text(words).size();
    file.read_at(end, words.data(), as_text(words).size());
    return words;
  };
  const std::vector<int64_t> counts = take_last(3);
  if (counts[2] < 0 || counts[2] > static_cast<int64_t>(at::kDouble)) throw damaged();
  const ValueLayout layout{
      .type = static_cast<at::ScalarType>(counts[2]), .shape = take_last(counts[1]), .lengths = take_last(counts[0])};
  Column column = layout.column_of({.kind = Recipe::Kind::raw_file, .file = entry}, rows);
  if (column.rows() != rows || std::cmp_not_equal(bytes_on_disk(*column.values), end)) throw damaged();
  return column;
}

}  // namespace

Column convert_fields(const ArrowFiles& files, const Names& fields, int64_t in_memory_bytes, const Cache& cache) {
  Cache::Key key;
  key.subject.add(concat("columns 1", '\0', join(fields, std::string(1, '\0'))));
  for (const fs::path& path : files.paths()) key.add_file(path);
  if (const std::optional<fs::path> entry = cache.find(key)) return read_converted(*entry, files.rows());

  const double limit = std::min(static_cast<double>(in_memory_bytes), usable_memory() / 3);
  if (fields.size() == 1 || 4 * static_cast<double>(files.rows()) * static_cast<double>(fields.size()) <= limit) {
    MemorySink sink(static_cast<size_t>(limit));
    if (const std::optional<ValueLayout> layout = Conversion(files, fields, sink, "").run())
      return layout->column_of({.tensor = sink.take()}, files.rows());
  }
  return read_converted(cache.make(key, [&](const File& file) { convert_into(file, files, fields); }), files.rows());
}

}  // namespace lockstep::detail
