#include <algorithm>

#include <fcntl.h>

#include <lockstep/io/arrow/arrow_table.h>
#include <lockstep/io/arrow/conversion.h>
#include <lockstep/io/fields/id_columns.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

using ValueKind = ArrowColumn::Kind;
using Chunks = std::span<const ArrowChunk>;

// Looking at more for ids would take memory for each row.
constexpr int64_t rows_that_show_an_id = 1'000'000;

class ArrowTable final : public DataFile {
 public:
  ArrowTable(std::string name, const std::vector<fs::path>& paths, int64_t in_memory_bytes, Cache cache)
      : DataFile(std::move(name)), files_(paths), in_memory_bytes_(in_memory_bytes), cache_(std::move(cache)) {}

  std::string format() const override { return files_.is_parquet() ? "Parquet" : "Arrow"; }
  Formats formats(const std::optional<std::string>& /*field*/) const override { return {Format::arrow}; }
  Names fields() const override { return files_.fields(); }
  int64_t rows(const std::string& /*field*/) const override { return files_.rows(); }
  bool holds_strings(const std::string& field) const override { return files_.column(field).kind == ValueKind::text; }

  Names default_inputs(const Names& taken) const override { return all_other_columns(taken); }

  FieldKind kind(const std::string& field) const override {
    if (!holds_strings(field)) return FieldKind::numbers;
    return files_.column(field).is_list ? FieldKind::word_lists : FieldKind::text;
  }

  IdColumns id_columns(const Names& among) const override {
    Names plain = among;
    std::erase_if(plain, [&](const std::string& field) {
      return files_.column(field).is_list || files_.column(field).kind > ValueKind::text;
    });
    const Names whole = whole_at_first(plain);
    return find_id_columns(
        plain, [&](const std::string& field) { return first_cells(field, rows_that_show_an_id); },
        [&](const std::string& field) { return std::ranges::count(whole, field) > 0 && counts_rows(field); });
  }

  Names text(const std::string& field) const override {
    if (files_.column(field).is_list || files_.column(field).kind > ValueKind::text) return DataFile::text(field);
    Names all = first_cells(field, files_.rows());
    for (std::string& cell : all) cell = with_line_feeds(std::move(cell));
    return all;
  }

  Words word_lists(const std::string& field) const override {
    Words words;
    files_.scan({field}, ArrowReader::As::text, [&](int64_t /*rows*/, Chunks chunks) {
      if (!chunks.front().inner_sizes.empty())
        throw InputError(what(field), " has lists of lists of words. Give each row one list.");
      auto word = chunks.front().texts.begin();
      for (const int64_t length : chunks.front().lengths) {
        for (int64_t i = 0; i < length; ++i) words.add(checked_text(*word++, words.rows(), field));
        words.end_row();
      }
      return true;
    });
    return words.rows() == files_.rows() ? words : DataFile::word_lists(field);
  }

  Column numbers(const Names& fields, at::ScalarType parsed_type) const override {
    const bool has_lists = std::ranges::any_of(fields, [&](const auto& each) { return files_.column(each).is_list; });
    if (has_lists && fields.size() > 1) return DataFile::numbers(fields, parsed_type);
    for (const std::string& field : fields) {
      const ArrowColumn& found = files_.column(field);
      if (found.kind < ValueKind::text) continue;
      throw InputError(what(field), " holds ", found.kind == ValueKind::bytes ? "files" : printable(found.type),
                       " where numbers are needed. Convert it, leave it out with ", option("ignore"),
                       ", or name it alone with ", option("input"), ".");
    }
    return converted(fields);
  }

  bool holds_images(const std::string& field) const override {
    const ArrowColumn& found = files_.column(field);
    if (found.is_list || found.kind != ValueKind::text) return !found.is_list && found.kind == ValueKind::bytes;
    const Names cells = first_cells(field, 100);
    return 2 * std::ranges::count_if(cells, names_an_image) > std::ssize(cells);
  }

  Column images(const std::string& field) const override {
    if (files_.column(field).kind == ValueKind::bytes && holds_images(field)) return converted({field});
    std::vector<fs::path> paths;
    for (const std::string& cell : text(field))
      paths.push_back(files_.locate(std::ssize(paths)).first.parent_path() / cell);
    return Column::of_files(paths);
  }

  std::string place(int64_t row, const std::string& field) const override {
    const auto [path, own_row] = files_.locate(row);
    return concat(quote_path(path), ", row ", own_row, " (counting from 0), column ", quote(field));
  }

 private:
  Column column(const std::string& field, at::ScalarType parsed_type) const override {
    return numbers({field}, parsed_type);
  }

  Column converted(const Names& fields) const {
    if (!converted_.contains(fields)) converted_[fields] = convert_fields(files_, fields, in_memory_bytes_, cache_);
    return converted_.at(fields);
  }

  std::string_view checked_text(std::string_view text, int64_t row, const std::string& field) const {
    if (!is_utf8(text))
      throw InputError(place(row, field), " is not UTF-8, as Parquet's text must be. Write it again.");
    return text;
  }

  Names first_cells(const std::string& field, int64_t count) const {
    Names cells;
    double bytes = 0;
    files_.scan({field}, ArrowReader::As::text, [&](int64_t /*rows*/, Chunks chunks) {
      for (const std::string_view cell : chunks.front().texts)
        bytes += static_cast<double>(sizeof(std::string) + cell.size());
      require_memory(bytes, concat("the text of ", what(field)), "Tokenize it first, as `lockstep prepare` does.");
      for (const std::string_view cell : chunks.front().texts)
        cells.emplace_back(checked_text(cell, std::ssize(cells), field));
      return std::ssize(cells) < count;
    });
    cells.resize(std::min(cells.size(), static_cast<size_t>(count)));
    return cells;
  }

  // One look at all columns together rules out nearly all.
  Names whole_at_first(Names fields) const {
    std::erase_if(fields, [&](const std::string& field) { return holds_strings(field); });
    Names whole;
    if (fields.empty()) return whole;
    files_.scan(fields, ArrowReader::As::numbers, [&](int64_t /*rows*/, Chunks chunks) {
      for (size_t i = 0; i < fields.size(); ++i) {
        DistinctIntegers distinct;
        if (std::ranges::all_of(chunks[i].numbers, [&](double value) { return distinct.add(value); }))
          whole.push_back(fields[i]);
      }
      return false;
    });
    return whole;
  }

  bool counts_rows(const std::string& field) const {
    DistinctIntegers distinct;
    int64_t seen = 0;
    bool all_differ = true;
    files_.scan({field}, ArrowReader::As::numbers, [&](int64_t /*rows*/, Chunks chunks) {
      all_differ = std::ranges::all_of(
          chunks.front().numbers, [&](double value) { return ++seen > rows_that_show_an_id || distinct.add(value); });
      return all_differ && seen < rows_that_show_an_id;
    });
    return all_differ && distinct.too_close_for_chance();
  }

  ArrowFiles files_;
  int64_t in_memory_bytes_;
  Cache cache_;
  mutable std::map<Names, Column> converted_;
};

}  // namespace

bool is_arrow(const fs::path& path) {
  std::array<char, 6> head{};
  if (state_of(path).value_or(FileState()).size < std::ssize(head)) return false;
  require_readable(path);
  File(path, O_RDONLY).read_at(0, head.data(), head.size());
  const std::string_view start(head.data(), head.size());
  // After its mark, Parquet has a field of Thrift; a table's header would go on with a letter or a delimiter.
  return start.starts_with("PAR1\x15") || start == "ARROW1" || start.starts_with("\xff\xff\xff\xff");
}

DataFilePointer open_arrow_table(const std::vector<fs::path>& files, int64_t in_memory_bytes, Cache cache) {
  const std::string more = files.size() > 1 ? concat(" and ", counted(std::ssize(files) - 1, "more file")) : "";
  return std::make_unique<ArrowTable>(quote_path(files.front()) + more, files, in_memory_bytes, std::move(cache));
}

}  // namespace lockstep::detail
