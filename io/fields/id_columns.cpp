// Two signs that a column is an id: its name, and whole numbers that never repeat. Neither depends on the rows' order.

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/fields/table.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

bool named_like_an_id(const std::string& column) {
  const std::string name = lowercase(column);
  return name == "id" || name == "index" || name == "idx" || name == "row" || name == "uuid" || name.ends_with("_id") ||
         name.ends_with(" id") || column.ends_with("Id") ||
         (column.ends_with("ID") && std::islower(static_cast<unsigned char>(column[column.size() - 3])) != 0);
}

bool is_fraction(const std::string& cell) {
  const double value = parse_cell(cell, '.', false).value_or(parse_cell(cell, ',', false).value_or(0));
  return value > std::floor(value);
}

// A column's values, for as long as they are whole numbers that have not repeated.
class DistinctIntegers {
 public:
  bool add(std::string_view cell) {
    const double value = parse_cell(cell, '.', false).value_or(0.5);
    if (std::isnan(value)) return true;
    return value == std::floor(value) && std::abs(value) < 1e18 && seen_.insert(static_cast<int64_t>(value)).second;
  }

  // Measurements that lay this close would repeat, in all but one table in 3,000.
  bool too_close_for_chance() const {
    if (seen_.size() < 2) return false;
    const auto [least, most] = std::ranges::minmax(seen_);
    int64_t step = 0;
    for (const int64_t value : seen_) step = std::gcd(step, value - least);
    const int64_t places = ((most - least) / step) + 1;
    return std::ssize(seen_) * std::ssize(seen_) / 16 >= places;
  }

 private:
  std::unordered_set<int64_t> seen_;
};

}  // namespace

IdColumns Table::id_columns(const Names& among) const {
  std::map<size_t, DistinctIntegers> distinct;
  for (const std::string& field : among) distinct[column_of_.at(field)];
  visit_rows([&](Cells cells) {
    for (auto each = distinct.begin(); each != distinct.end();) {
      each = each->second.add(cells[each->first]) ? std::next(each) : distinct.erase(each);
    }
    return !distinct.empty();
  });

  IdColumns found;
  for (const std::string& field : among) {
    const auto values = distinct.find(column_of_.at(field));
    if (named_like_an_id(field) && std::ranges::none_of(cells(field), is_fraction)) {
      const Names& all = cells(field);
      const bool all_differ = std::unordered_set<std::string_view>(all.begin(), all.end()).size() == all.size();
      (all_differ ? found.certain : found.possible).push_back(field);
    } else if (values != distinct.end() && values->second.too_close_for_chance()) {
      found.possible.push_back(field);
    }
  }
  return found;
}

}  // namespace lockstep::detail
