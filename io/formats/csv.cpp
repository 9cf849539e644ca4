#include <algorithm>

#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/fields/table.h>
#include <lockstep/io/formats/csv_layout.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

class CsvTable final : public Table {
 public:
  CsvTable(std::string name, std::string text, const OpenOptions& options)
      : Table(std::move(name)), text_(std::move(text)), layout_(find_layout(text_, this->name(), options)) {
    name_columns(layout_.columns);
    if (options.read.decimal_mark) style_ = {.decimal_mark = *options.read.decimal_mark, .settled = true};
  }

  Formats formats(const std::optional<std::string>& /*field*/) const override { return {Format::csv}; }
  std::string format() const override { return concat("CSV with delimiter ", quote({&layout_.delimiter, 1})); }

 private:
  int64_t row_count() const override { return std::ssize(layout_.rows); }
  size_t line_of(int64_t row) const override { return line_at(text_, layout_.rows.at(static_cast<size_t>(row))); }

  void visit_rows(const RowVisitor& visit) const override {
    CsvScanner rows(text_, layout_.delimiter, layout_.rows.front());
    if (!layout_.quoting) rows.keep_quotes();
    if (layout_.columns.size() == 1) rows.keep_quoted_blanks();
    while (rows.next() && visit(rows.cells())) {
    }
  }

  // One for the whole file: beside 0,5 in one column, 1.250 in another is not one and a quarter.
  NumberStyle number_style() const override {
    if (!style_) {
      const Evidence found = evidence();
      const bool comma = found.both_marks ? found.both_marks == ',' : found.decimal_comma || points_may_group();
      style_ = {.decimal_mark = comma ? ',' : '.', .settled = found.both_marks.has_value()};
    }
    return *style_;
  }

  // Semicolons come from where 1.250 is over a thousand. Unless some cell such as 0.5 settles it, that is refused.
  bool points_may_group() const {
    if (layout_.delimiter != ';') return false;
    return !any_cell([](std::string_view cell) {
      return cell.find('.') != std::string_view::npos && parse_cell(cell, '.', false) && !parse_cell(cell, ',', true);
    }) && any_cell([](std::string_view cell) {
      return cell.find('.') != std::string_view::npos && could_be_number(cell);
    });
  }

  bool any_cell(bool (*test)(std::string_view)) const {
    bool found = false;
    visit_rows([&](Cells cells) {
      found = std::ranges::any_of(cells, test);
      return !found;
    });
    return found;
  }

  struct Evidence {
    /// A cell such as 0,5 has a comma that cannot be separating thousands.
    bool decimal_comma = false;
    /// The decimal one in a cell such as 7,110.20.
    std::optional<char> both_marks;
  };

  Evidence evidence() const {
    Evidence found;
    if (text_.find(layout_.delimiter == ',' ? '"' : ',', layout_.rows.front()) == std::string::npos) return found;
    visit_rows([&](Cells cells) {
      for (const std::string_view cell : cells) {
        if (cell.find(',') == std::string_view::npos) continue;
        if (cell.find('.') == std::string_view::npos) {
          found.decimal_comma = found.decimal_comma || (parse_cell(cell, ',', false) && !parse_cell(cell, '.', true));
        } else if (could_be_number(cell)) {
          found.both_marks = cell[cell.find_last_of(".,")];
        }
      }
      return !found.both_marks;
    });
    return found;
  }

  std::string text_;
  CsvLayout layout_;
  mutable std::optional<NumberStyle> style_;
};

}  // namespace

DataFilePointer open_csv(std::string name, std::string text, const OpenOptions& options) {
  return std::make_unique<CsvTable>(std::move(name), std::move(text), options);
}

}  // namespace lockstep::detail
