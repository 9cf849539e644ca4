#pragma once

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

// Helpers for writing messages and reading the words that users type.
namespace lockstep {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream text;
  std::string_view before;
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return text.str();
}

/// `text` with control characters spelt out, so that it cannot steer a terminal or forge a line of a log.
std::string printable(std::string_view text);

/// `text` made printable, cut to a readable length and put in quotes.
std::string quote(std::string_view text);

/// "1,797".
std::string with_commas(int64_t number);

/// "1 rank", "2 ranks", "1,797 rows".
std::string counted(int64_t count, std::string_view noun);

/// "0.4 s", "3 min 5 s", "2 h 10 min".
std::string readable_duration(double seconds);

/// "Did you mean 'x'? " if one of `names` is close to `typed`, else nothing.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

/// The message for a name that is not among `names`, with the nearest and all valid ones.
std::string unknown_name(std::string_view kind, std::string_view typed, const std::vector<std::string>& names);

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

/// The trimmed parts of `text`; none if it is empty.
std::vector<std::string> split(std::string_view text, char separator = ',');

/// The value if all of `text` is one, whatever the locale.
std::optional<double> parse_number(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);
/// true, yes, on or 1, and their opposites, in any letter case.
std::optional<bool> parse_boolean(std::string_view text);

}  // namespace lockstep
