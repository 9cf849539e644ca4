#include <algorithm>
#include <cctype>
#include <cmath>
#include <unordered_set>

#include <lockstep/io/fields/id_columns.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/fields/table.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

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

bool is_meant_as_list(const std::string& cell) {
  return parse_list(cell) || (cell.starts_with("[[") && cell.ends_with("]]") &&
                              cell.find_first_not_of("[]0123456789.,-+eE ") == std::string::npos);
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

Names Table::row_index() const {
  Names index;
  if (columns_.empty() || !columns_.front().empty()) return index;
  visit_rows([&](Cells cells) {
    index.emplace_back(cells.front());
    return true;
  });
  return index;
}

// By a column's first cells, which spares a pass. One that goes on otherwise is refused when it is read.
Names Table::word_columns(const Names& among) const {
  constexpr int enough = 200;
  struct Tally {
    size_t column = 0;
    int filled = 0;
    int words = 0;
  };
  std::vector<Tally> tallies;
  for (const std::string& field : among) tallies.push_back({.column = column_of_.at(field)});
  visit_rows([&](Cells cells) {
    bool is_open = false;
    for (auto& [column, filled, words] : tallies) {
      is_open = is_open || filled < enough;
      if (filled == enough || is_missing(cells[column])) continue;
      ++filled;
      words += static_cast<int>(!cells[column].starts_with('[') && !could_be_number(cells[column]));
    }
    return is_open;
  });
  Names found;
  for (const auto& [column, filled, words] : tallies) {
    if (2 * words > filled) found.push_back(columns_[column]);
  }
  return found;
}

IdColumns Table::id_columns(const Names& among) const {
  std::map<size_t, DistinctIntegers> distinct;
  for (const std::string& field : among) distinct[column_of_.at(field)];
  visit_rows([&](Cells cells) {
    for (auto each = distinct.begin(); each != distinct.end();) {
      const bool goes_on = each->second.add(parse_cell(cells[each->first], '.', false).value_or(0.5));
      each = goes_on ? std::next(each) : distinct.erase(each);
    }
    return !distinct.empty();
  });
  return find_id_columns(
      among, [&](const std::string& field) { return cells(field); },
      [&](const std::string& field) {
        const auto values = distinct.find(column_of_.at(field));
        return values != distinct.end() && values->second.too_close_for_chance();
      });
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
  if (!has_lists(field) && most(is_meant_as_list)) return ListStyle::brackets;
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
bool Table::parse_into(Number* out, const Names& fields, bool exactly) const {
  std::vector<size_t> columns;
  for (const std::string& field : fields) columns.push_back(column_of_.at(field));
  const NumberStyle style = number_style();
  int64_t row = 0;
  visit_rows([&](Cells cells) {
    for (const size_t column : columns) {
      std::optional<double> value = parse_short_count(cells[column]);
      if (!value) value = parse_cell(cells[column], style.decimal_mark, style.settled);
      if (!value) refuse_number(row, columns_[column], cells[column]);
      *out = static_cast<Number>(*value);
      if (exactly && std::abs(*out - *value) > 0) return false;
      ++out;
    }
    ++row;
    return true;
  });
  return row == row_count();
}

Column Table::numbers(const Names& fields, at::ScalarType parsed_type) const {
  bool plain = fields.size() > 1;
  visit_rows([&](Cells first) {
    for (const std::string& field : fields) plain = plain && !first[column_of_.at(field)].starts_with('[');
    return false;
  });
  if (!plain) return DataFile::numbers(fields, parsed_type);
  require_memory(8 * static_cast<double>(row_count()) * static_cast<double>(fields.size()),
                 concat("the numbers of ", name()), "Store them as HDF5 or .npy, which are read as needed.");
  at::Tensor values = at::empty({row_count(), std::ssize(fields)}, at::kFloat);
  if (!parse_into(values.data_ptr<float>(), fields, parsed_type == at::kDouble)) {
    values = at::empty(values.sizes(), at::kDouble);
    parse_into(values.data_ptr<double>(), fields);
  }
  return {.values = array_of(values)};
}

std::string Table::place(int64_t row, const std::string& field) const {
  return concat(name(), ", line ", line_of(row), ", column ", quote(field));
}

void Table::refuse_number(int64_t row, const std::string& field, std::string_view cell) const {
  const std::string where = concat(place(row, field), ": ", quote(cell));
  if (!could_be_number(cell)) {
    throw InputError(where, " is not a number. Mend it, leave the column out with ", option("ignore"),
                     ", or if it holds categories, name it with ", option("categorical"), ".");
  }
  if (!is(Format::csv)) throw InputError(where, " is not a plain number. Write it as in 1234.5.");
  if (const NumberStyle style = number_style(); style.settled) {
    throw InputError(where, " is not a number with a decimal ", style.decimal_mark == '.' ? "point" : "comma",
                     ". Mend it, or change ", option("decimal"), ".");
  }
  throw InputError(where, " leaves open which mark is the decimal one. Pass ", option("decimal", "point"), " or ",
                   option("decimal", "comma"), ".");
}

}  // namespace lockstep::detail
