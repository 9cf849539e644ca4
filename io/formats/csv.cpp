#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include <lockstep/io/formats/csv_layout.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/io/formats/numbers.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>

namespace lockstep::detail {
namespace {

bool named_like_an_id(const std::string& column) {
  const std::string name = lowercase(column);
  return name == "id" || name == "index" || name == "idx" || name == "row" || name.ends_with("_id") ||
         name.ends_with(" id") || column.ends_with("Id") ||
         (column.ends_with("ID") && std::islower(static_cast<unsigned char>(column[column.size() - 3])) != 0);
}

class CsvData final : public DataFile {
 public:
  CsvData(std::string name, std::string text, const ReadOptions& options)
      : DataFile(std::move(name)),
        text_(std::move(text)),
        layout_(find_layout(text_, this->name(), options)),
        chosen_mark_(options.decimal_mark),
        mark_(chosen_mark_) {
    for (size_t i = 0; i < layout_.columns.size(); ++i) column_of_[layout_.columns[i]] = i;
  }

  std::string format() const override { return concat("CSV with delimiter ", quote({&layout_.delimiter, 1})); }

  std::vector<std::string> fields() const override {
    std::vector<std::string> named = layout_.columns;
    std::erase(named, "");
    return named;
  }

  std::vector<std::string> default_inputs(const std::vector<std::string>& taken) const override {
    if (column_of_.contains(""))
      log(Level::warning, concat(name(), ": a column with no name is not used as an input."));
    std::vector<std::string> inputs = fields();
    std::erase_if(inputs, [&](const std::string& field) {
      if (std::ranges::count(taken, field) > 0) return true;
      if (!named_like_an_id(field) || !holds_ids(field)) return false;
      log(Level::warning, concat(name(), ": column ", quote(field),
                                 " identifies the rows, so it is not used as an "
                                 "input. To use it, name the inputs with --input."));
      return true;
    });
    return inputs;
  }

  bool is_text(const std::string& field) const override {
    const size_t column = column_of_.at(field);
    for (CsvScanner rows = scan(); rows.next();) {
      if (!could_be_number(rows.cells()[column])) return true;
    }
    return false;
  }

  std::vector<std::string> text(const std::string& field) const override {
    const size_t column = column_of_.at(field);
    std::vector<std::string> cells;
    for (CsvScanner rows = scan(); rows.next();) cells.emplace_back(rows.cells()[column]);
    return cells;
  }

  at::Tensor numbers(const std::vector<std::string>& fields, at::ScalarType parsed_type) const override {
    at::Tensor values = at::empty({std::ssize(layout_.rows), std::ssize(fields)}, parsed_type);
    const std::optional<Unreadable> problem = parsed_type == at::kDouble
                                                  ? parse_into(values.data_ptr<double>(), fields, decimal_mark())
                                                  : parse_into(values.data_ptr<float>(), fields, decimal_mark());
    if (problem) refuse(*problem, fields);
    return values;
  }

  std::string place(int64_t row, const std::vector<std::string>& fields, int64_t index) const override {
    return concat(name(), ", line ", line_at(text_, layout_.rows.at(static_cast<size_t>(row))), ", column ",
                  quote(fields.at(static_cast<size_t>(index))));
  }

 private:
  struct Unreadable {
    int64_t row = 0;
    int64_t index = 0;
    std::string cell;
  };

  CsvScanner scan() const { return {text_, layout_.delimiter, layout_.rows.front()}; }

  bool holds_ids(const std::string& field) const {
    const std::vector<std::string> cells = text(field);
    const auto is_fraction = [](const std::string& cell) {
      const double value = parse_cell(cell, '.', false).value_or(parse_cell(cell, ',', false).value_or(0));
      return value > std::floor(value);
    };
    return std::ranges::none_of(cells, is_fraction) &&
           10 * std::set(cells.begin(), cells.end()).size() > 9 * cells.size();
  }

  template <class Number>
  std::optional<Unreadable> parse_into(Number* out, const std::vector<std::string>& fields, char mark) const {
    std::vector<size_t> columns;
    columns.reserve(fields.size());
    for (const std::string& field : fields) columns.push_back(column_of_.at(field));
    int64_t row = 0;
    for (CsvScanner rows = scan(); rows.next(); ++row) {
      for (size_t i = 0; i < columns.size(); ++i) {
        const std::string_view cell = rows.cells()[columns[i]];
        const std::optional<double> value = parse_cell(cell, mark, chosen_mark_.has_value());
        if (!value) return Unreadable{.row = row, .index = static_cast<int64_t>(i), .cell = std::string(cell)};
        *out++ = static_cast<Number>(*value);
      }
    }
    return std::nullopt;
  }

  // Whether some cell, such as 0,5, has a comma that cannot be separating thousands.
  bool has_plain_decimal_comma() const {
    if (text_.find(layout_.delimiter == ',' ? '"' : ',') == std::string::npos) return false;
    const auto settles = [](std::string_view cell) {
      return cell.find(',') != std::string_view::npos && parse_cell(cell, ',', false) && !parse_cell(cell, '.', true);
    };
    for (CsvScanner rows = scan(); rows.next();) {
      if (std::ranges::any_of(rows.cells(), settles)) return true;
    }
    return false;
  }

  // One for the whole file: beside 0,5 in one column, 1.250 in another is not one and a quarter.
  char decimal_mark() const {
    if (!mark_) mark_ = has_plain_decimal_comma() ? ',' : '.';
    return *mark_;
  }

  [[noreturn]] void refuse(const Unreadable& problem, const std::vector<std::string>& fields) const {
    const std::string where = concat(place(problem.row, fields, problem.index), ": ", quote(problem.cell));
    if (!could_be_number(problem.cell)) {
      throw InputError(where, " is not a number. Mend it, or leave the column out by naming the others with --input.");
    }
    if (chosen_mark_)
      throw InputError(where, " is not a number with that --decimal mark. Mend it, or change --decimal.");
    throw InputError(where, " leaves open which mark is the decimal one. Pass --decimal point or --decimal comma.");
  }

  std::string text_;
  CsvLayout layout_;
  std::optional<char> chosen_mark_;
  mutable std::optional<char> mark_;
  std::map<std::string, size_t> column_of_;
};

}  // namespace

std::unique_ptr<DataFile> open_csv(std::string name, std::string text, const ReadOptions& options) {
  return std::make_unique<CsvData>(std::move(name), std::move(text), options);
}

}  // namespace lockstep::detail
