#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <numeric>

#include <lockstep/runtime/text.h>

namespace lockstep {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

template <class Number>
std::optional<Number> parse_whole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};

  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= 0x20 && code != 0x7f) {
      shown += letter;
    } else {
      shown += concat("\\x", digits[code >> 4U], digits[code & 15U]);
    }
  }
  return shown;
}

std::string quote(std::string_view text) {
  constexpr size_t longest = 200;
  return concat('\'', printable(text.substr(0, longest)), text.size() > longest ? "...'" : "'");
}

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  const size_t sign = number < 0 ? 1 : 0;
  for (size_t end = digits.size(); end > 3 + sign; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string counted(int64_t count, std::string_view noun) {
  return concat(with_commas(count), ' ', noun, count == 1 ? "" : "s");
}

std::string readable_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 10) return concat(std::fixed, std::setprecision(1), seconds, " s");
  if (whole < 60) return concat(whole, " s");
  if (whole < 3600) return concat(whole / 60, " min ", whole % 60, " s");
  return concat(whole / 3600, " h ", whole % 3600 / 60, " min");
}

std::string suggestion(std::string_view typed, const std::vector<std::string>& names) {
  const std::string wanted = lowercase(typed);
  const auto distance = [&](const std::string& name) { return edit_distance(wanted, lowercase(name)); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end() || distance(*nearest) > std::max<size_t>(2, typed.size() / 2)) return "";
  return concat("Did you mean ", quote(*nearest), "? ");
}

std::string unknown_name(std::string_view kind, std::string_view typed, const std::vector<std::string>& names) {
  constexpr size_t most_listed = 40;
  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(names.size(), most_listed); ++i) listed.push_back(printable(names[i]));
  if (names.size() > most_listed) listed.push_back(concat("and ", names.size() - most_listed, " more"));
  return concat("unknown ", kind, ' ', quote(typed), ". ", suggestion(typed, names), "Choose from: ", join(listed),
                ".");
}

std::string_view trim(std::string_view text) {
  const auto blank = [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    parts.emplace_back(trim(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return parts;
}

std::optional<double> parse_number(std::string_view text) { return parse_whole<double>(text); }

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole<int64_t>(text); }

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = lowercase(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace lockstep
