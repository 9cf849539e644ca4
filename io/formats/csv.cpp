#include <algorithm>

#include <lockstep/io/formats/csv_layout.h>
#include <lockstep/io/formats/numbers.h>
#include <lockstep/io/formats/table.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

class CsvTable final : public Table {
 public:
  CsvTable(std::string name, std::string text, const OpenOptions& options)
      : Table(std::move(name)), text_(std::move(text)), layout_(find_layout(text_, this->name(), options)) {
    name_columns(layout_.columns);
    if (options.read.decimal_mark) style_ = {.decimal_mark = *options.read.decimal_mark, .chosen = true};
  }

  std::string format() const override { return concat("CSV with delimiter ", quote({&layout_.delimiter, 1})); }

 private:
  int64_t row_count() const override { return std::ssize(layout_.rows); }
  size_t line_of(int64_t row) const override { return line_at(text_, layout_.rows.at(static_cast<size_t>(row))); }

  void visit_rows(const RowVisitor& visit) const override {
    CsvScanner rows(text_, layout_.delimiter, layout_.rows.front());
    while (rows.next() && visit(rows.cells())) {
    }
  }

  // One for the whole file: beside 0,5 in one column, 1.250 in another is not one and a quarter.
  NumberStyle number_style() const override {
    if (!style_) style_ = {.decimal_mark = has_plain_decimal_comma() ? ',' : '.'};
    return *style_;
  }

  // Whether some cell, such as 0,5, has a comma that cannot be separating thousands.
  bool has_plain_decimal_comma() const {
    if (text_.find(layout_.delimiter == ',' ? '"' : ',', layout_.rows.front()) == std::string::npos) return false;
    const auto settles = [](std::string_view cell) {
      return cell.find(',') != std::string_view::npos && parse_cell(cell, ',', false) && !parse_cell(cell, '.', true);
    };
    bool found = false;
    visit_rows([&](Cells cells) {
      found = std::ranges::any_of(cells, settles);
      return !found;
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
