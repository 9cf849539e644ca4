#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Cuts JSON Lines, a JSON array, or values that simply follow one another, into records, and gives each with the line
/// that it starts on. Python's NaN and Infinity become null. It enforces the limits on length and nesting, so that
/// a parser may be let loose on the records.
void for_each_json_record(std::string_view text, const std::string& name,
                          const std::function<void(const std::string& record, size_t line)>& visit);

}  // namespace lockstep::detail
