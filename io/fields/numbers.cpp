#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include <lockstep/io/fields/numbers.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

// Takes out separators that stand between groups of three digits, as in 1,234,567. False if one stands elsewhere.
bool ungroup(std::string& number, char separator, char mark) {
  if (number.find(separator) == std::string::npos) return true;
  const size_t begin = number.starts_with('-') || number.starts_with('+') ? 1 : 0;
  const size_t end = std::min(number.find(mark), number.size());
  if (end <= begin || number[begin] == '0' || number[begin] == separator) return false;
  for (size_t at = begin; at < number.size(); ++at) {
    if ((number[at] == separator) != (at < end && (end - at) % 4 == 0)) return false;
  }
  std::erase(number, separator);
  return true;
}

}  // namespace

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 9> words{"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"};
  return cell.size() <= 4 && std::ranges::count(words, lowercase(cell)) > 0;
}

bool names_a_gap(std::string_view text) {
  constexpr std::array<std::string_view, 9> words{"", "NA", "N/A", "NaN", "nan", "#N/A", "<NA>", "null", "NULL"};
  return std::ranges::count(words, text) > 0;
}

std::optional<double> parse_cell(std::string_view cell, char mark, bool grouped) {
  if (mark == '.') {
    if (const auto plain = parse_number(cell)) return plain;
  }
  if (is_missing(cell)) return NAN;
  std::string number = lowercase(cell);
  if (number == "true" || number == "false") return number == "true" ? 1 : 0;
  if (number.starts_with("\u2212")) number.replace(0, 3, "-");
  const char other = mark == '.' ? ',' : '.';
  if (grouped ? !ungroup(number, other, mark) : number.find(other) != std::string::npos) return std::nullopt;
  std::ranges::replace(number, mark, '.');
  return parse_number(number);
}

std::string shortest_form(double value, bool wide) {
  if (std::isnan(value)) return "";
  if (value == std::floor(value) && std::abs(value) < 1e18) return std::to_string(static_cast<int64_t>(value));
  std::array<char, 32> digits{};
  if (wide) return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr};
}

bool could_be_number(std::string_view cell) { return parse_cell(cell, '.', true) || parse_cell(cell, ',', true); }

}  // namespace lockstep::detail
