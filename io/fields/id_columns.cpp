#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include <lockstep/io/fields/id_columns.h>
#include <lockstep/io/fields/numbers.h>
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

}  // namespace

bool DistinctIntegers::add(double value) {
  if (std::isnan(value)) return true;
  return value == std::floor(value) && std::abs(value) < 1e18 && seen_.insert(static_cast<int64_t>(value)).second;
}

bool DistinctIntegers::too_close_for_chance() const {
  if (seen_.size() < 2) return false;
  const auto [least, most] = std::ranges::minmax(seen_);
  int64_t step = 0;
  for (const int64_t value : seen_) step = std::gcd(step, value - least);
  const int64_t places = ((most - least) / step) + 1;
  return std::ssize(seen_) * std::ssize(seen_) / 16 >= places;
}

IdColumns find_id_columns(const Names& among, const std::function<Names(const std::string&)>& cells_of,
                          const std::function<bool(const std::string&)>& too_close_for_chance) {
  IdColumns found;
  for (const std::string& field : among) {
    const Names all = named_like_an_id(field) ? cells_of(field) : Names();
    if (!all.empty() && std::ranges::none_of(all, is_fraction)) {
      const bool all_differ = std::unordered_set<std::string_view>(all.begin(), all.end()).size() == all.size();
      (all_differ ? found.certain : found.possible).push_back(field);
    } else if (too_close_for_chance(field)) {
      found.possible.push_back(field);
    }
  }
  return found;
}

}  // namespace lockstep::detail
