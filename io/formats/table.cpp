#include <algorithm>
#include <cctype>
#include <cmath>
#include <unordered_set>

#include <lockstep/io/detail/encoding.h>
#include <lockstep/io/formats/numbers.h>
#include <lockstep/io/formats/table.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>

namespace lockstep::detail {
namespace {

bool named_like_an_id(const std::string& column) {
  const std::string name = lowercase(column);
  return name == "id" || name == "index" || name == "idx" || name == "row" || name == "uuid" || name.ends_with("_id") ||
         name.ends_with(" id") || column.ends_with("Id") ||
         (column.ends_with("ID") && std::islower(static_cast<unsigned char>(column[column.size() - 3])) != 0);
}

bool holds_ids(const Names& cells) {
  const auto is_fraction = [](const std::string& cell) {
    const double value = parse_cell(cell, '.', false).value_or(parse_cell(cell, ',', false).value_or(0));
    return value > std::floor(value);
  };
  return std::ranges::none_of(cells, is_fraction) &&
         10 * std::unordered_set<std::string_view>(cells.begin(), cells.end()).size() > 9 * cells.size();
}

// Most cells of a table of pixels or counts, at a fraction of the general parser's cost.
std::optional<double> parse_short_count(std::string_view cell) {
  if (cell.empty() || cell.size() > 9) return std::nullopt;
  unsigned value = 0;
  for (const char letter : cell) {
    const auto digit = static_cast<unsigned>(letter - '0');
    if (digit > 9) return std::nullopt;
    value = (10 * value) + digit;
  }
  return value;
}

// 1 234 567 is a number with its thousands apart, and no list.
bool is_spaced_list(const std::string& cell) {
  const std::optional<ListCell> list = cell.find(' ') == std::string::npos ? std::nullopt : parse_spaced_integers(cell);
  return list && list->items.size() > 1 &&
         std::any_of(list->items.begin() + 1, list->items.end(), [](const auto& item) { return item.size() != 3; });
}

}  // namespace

void Table::name_columns(Names columns) {
  columns_ = std::move(columns);
  for (size_t i = 0; i < columns_.size(); ++i) column_of_[columns_[i]] = i;
}

Names Table::fields() const {
  Names named = columns_;
  std::erase(named, "");
  return named;
}

// The columns that count the rows in even steps, whatever their names.
Names Table::row_numbers() const {
  constexpr int64_t fewest_rows = 20;
  struct Counter {
    size_t column;
    int64_t last = 0;
    int64_t step = 0;
  };
  std::vector<Counter> counting;
  for (size_t column = 0; column < columns_.size(); ++column) counting.push_back({.column = column});
  int64_t row = 0;
  visit_rows([&](Cells cells) {
    std::vector<Counter> still;
    for (const auto [column, last, step] : counting) {
      const int64_t value = parse_integer(cells[column]).value_or(-1);
      if (value < 0 || (row > 0 && value <= last) || (row > 1 && value - last != step)) continue;
      still.push_back({.column = column, .last = value, .step = value - last});
    }
    counting = std::move(still);
    ++row;
    return !counting.empty();
  });
  Names names;
  for (const Counter& counter : counting) names.push_back(columns_[counter.column]);
  return row >= fewest_rows ? names : Names();
}

Names Table::default_inputs(const Names& taken) const {
  if (const auto ids = find("input_ids")) return {*ids};
  if (column_of_.contains("")) log(Level::warning, concat(name(), ": a column with no name is not used as an input."));
  Names inputs = fields();
  std::erase_if(inputs, [&](const std::string& field) { return std::ranges::count(taken, field) > 0; });
  const Names counters = inputs.size() > 1 ? row_numbers() : Names();
  std::erase_if(inputs, [&](const std::string& field) {
    if (std::ranges::count(counters, field) == 0 && !(named_like_an_id(field) && holds_ids(cells(field)))) return false;
    log(Level::warning, concat(name(), ": column ", quote(field), " identifies the rows, so it is not used as an ",
                               "input. To use it, name the inputs with --input."));
    return true;
  });
  return inputs;
}

const Names& Table::cells(const std::string& field) const {
  constexpr size_t most_kept = 8;
  if (!cells_.contains(field) && cells_.size() == most_kept) cells_.clear();
  const auto [entry, is_new] = cells_.try_emplace(field);
  Names& all = entry->second;
  if (!is_new) return all;
  all.reserve(static_cast<size_t>(row_count()));
  visit_rows([&all, column = column_of_.at(field)](Cells row) {
    all.emplace_back(row[column]);
    return true;
  });
  return all;
}

// By the majority, so that one broken list is an error and does not turn all into text.
Table::ListStyle Table::list_style(const std::string& field) const {
  if (has_lists(field) == true) return ListStyle::brackets;
  const Names& all = cells(field);
  const auto filled = std::ssize(all) - std::ranges::count(all, "");
  const auto most = [&](auto test) { return 2 * std::ranges::count_if(all, test) > filled; };
  if (!has_lists(field) && most([](const std::string& cell) { return parse_list(cell).has_value(); })) {
    return ListStyle::brackets;
  }
  const auto only_integers = [](const std::string& cell) { return !cell.empty() && parse_spaced_integers(cell); };
  return std::ranges::any_of(all, is_spaced_list) && most(only_integers) ? ListStyle::spaces : ListStyle::none;
}

void Table::visit_lists(const std::string& field, const std::function<void(int64_t, const ListCell&)>& visit) const {
  const auto parse = list_style(field) == ListStyle::spaces ? parse_spaced_integers : parse_list;
  int64_t row = 0;
  for (const std::string& cell : cells(field)) {
    const std::optional<ListCell> list = is_missing(cell) ? ListCell{.shape = {0}} : parse(cell);
    if (!list) {
      throw InputError(place(row, field), ": ", quote(cell), " is not a list like those of the other rows, with inner ",
                       "lists of equal lengths at most 8 deep. Mend it.");
    }
    visit(row++, *list);
  }
}

FieldKind Table::kind(const std::string& field) const {
  if (list_style(field) == ListStyle::none) {
    return std::ranges::all_of(cells(field), could_be_number) ? FieldKind::numbers : FieldKind::text;
  }
  int64_t numeric = 0;
  int64_t words = 0;
  visit_lists(field, [&](int64_t /*row*/, const ListCell& list) {
    for (const std::string& item : list.items) ++(parse_cell(item, '.', false) ? numeric : words);
  });
  // A few words among many numbers are slips, which reading them as numbers will name.
  return 50 * words > numeric ? FieldKind::word_lists : FieldKind::numbers;
}

bool Table::has_digit_names(const std::string& field) const {
  return std::ranges::any_of(cells(field), [](const std::string& cell) {
    return (cell.size() > 18 || (cell.size() > 1 && cell.front() == '0')) &&
           cell.find_first_not_of("0123456789") == std::string::npos;
  });
}

Names Table::text(const std::string& field) const {
  Names all = cells(field);
  for (std::string& cell : all) cell = with_line_feeds(std::move(cell));
  return all;
}

Words Table::word_lists(const std::string& field) const {
  Words words;
  visit_lists(field, [&](int64_t /*row*/, const ListCell& list) {
    for (const std::string& item : list.items) words.add(item);
    words.end_row();
  });
  return words;
}

Column Table::number_lists(const std::string& field, at::ScalarType parsed_type) const {
  std::vector<double> values;
  std::vector<int64_t> starts{0};
  std::optional<std::vector<int64_t>> inner;
  bool whole = true;
  visit_lists(field, [&](int64_t row, const ListCell& list) {
    starts.push_back(starts.back() + (list.items.empty() ? 0 : list.shape.front()));
    if (list.items.empty()) return;
    const at::IntArrayRef own = at::IntArrayRef(list.shape).slice(1);
    if (!inner) inner = own.vec();
    if (own != at::IntArrayRef(*inner)) {
      throw InputError(place(row, field), " has inner lists of shape ", own, ", but earlier rows have ",
                       at::IntArrayRef(*inner), ". Only the outer list may vary in length.");
    }
    for (const std::string& item : list.items) {
      const std::optional<double> value = parse_cell(item, '.', false);
      if (!value) throw InputError(place(row, field), ": ", quote(item), " is not a number. Mend it.");
      values.push_back(*value);
      whole = whole && parse_integer(item) && std::abs(*value) < 1e18;
    }
  });
  std::vector<int64_t> sizes = inner.value_or(std::vector<int64_t>());
  const int64_t length = starts[1];
  const bool even = length > 0 && std::ranges::adjacent_find(starts, [&](int64_t begin, int64_t end) {
                                    return end - begin != length;
                                  }) == starts.end();
  sizes.insert(sizes.begin(), even ? length : starts.back());
  if (even) sizes.insert(sizes.begin(), row_count());
  ArrayPointer array = array_of(to_tensor(values).to(whole ? at::kLong : parsed_type).view(sizes));
  return even ? Column{.values = std::move(array)} : Column::of_starts(std::move(array), starts);
}

Column Table::column(const std::string& field, at::ScalarType parsed_type) const {
  if (list_style(field) != ListStyle::none) return number_lists(field, parsed_type);
  const Names& all = cells(field);
  // Whole numbers stay exact, as long ids and times need.
  std::vector<int64_t> integers;
  for (const std::string& cell : all) {
    const std::optional<int64_t> value = parse_integer(cell);
    if (!value) break;
    integers.push_back(*value);
  }
  if (integers.size() == all.size()) return {.values = array_of(to_tensor(integers))};
  std::vector<double> values(all.size());
  parse_into(values.data(), {field});
  return {.values = array_of(to_tensor(values).to(parsed_type))};
}

template <class Number>
void Table::parse_into(Number* out, const Names& fields) const {
  std::vector<size_t> columns;
  for (const std::string& field : fields) columns.push_back(column_of_.at(field));
  const NumberStyle style = number_style();
  int64_t row = 0;
  visit_rows([&](Cells cells) {
    for (const size_t column : columns) {
      std::optional<double> value = parse_short_count(cells[column]);
      if (!value) value = parse_cell(cells[column], style.decimal_mark, style.chosen);
      if (!value) refuse_number(row, columns_[column], cells[column]);
      *out++ = static_cast<Number>(*value);
    }
    ++row;
    return true;
  });
}

Column Table::numbers(const Names& fields, at::ScalarType parsed_type) const {
  bool plain = fields.size() > 1;
  visit_rows([&](Cells first) {
    for (const std::string& field : fields) plain = plain && !first[column_of_.at(field)].starts_with('[');
    return false;
  });
  if (!plain) return DataFile::numbers(fields, parsed_type);
  const at::Tensor values = at::empty({row_count(), std::ssize(fields)}, parsed_type);
  if (parsed_type == at::kDouble) {
    parse_into(values.data_ptr<double>(), fields);
  } else {
    parse_into(values.data_ptr<float>(), fields);
  }
  return {.values = array_of(values)};
}

std::string Table::place(int64_t row, const std::string& field) const {
  return concat(name(), ", line ", line_of(row), ", column ", quote(field));
}

void Table::refuse_number(int64_t row, const std::string& field, std::string_view cell) const {
  const std::string where = concat(place(row, field), ": ", quote(cell));
  if (!could_be_number(cell)) {
    throw InputError(where, " is not a number. Mend it, or name the inputs with --input: any columns of numbers, or ",
                     "one of text.");
  }
  if (!is(Format::csv)) throw InputError(where, " is not a plain number. Write it as in 1234.5.");
  if (number_style().chosen) {
    throw InputError(where, " is not a number with that --decimal mark. Mend it, or change --decimal.");
  }
  throw InputError(where, " leaves open which mark is the decimal one. Pass --decimal point or --decimal comma.");
}

}  // namespace lockstep::detail
