#pragma once

#include <string>

#include <nlohmann/json.hpp>

#include <lockstep/runtime/error.h>

// The JSON files of a run.
namespace lockstep::detail {

/// Ends in a line break. Bytes that are no UTF-8 are replaced, and a number that is not finite becomes null.
inline std::string dump(const nlohmann::ordered_json& document, int indent = -1) {
  return document.dump(indent, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n';
}

/// A line that is no JSON, or that lacks what `visit` asks of it, is an InputError that names it as one of `source`.
template <class Visitor>
void for_each_line(const std::string& lines, const std::string& source, Visitor visit) {
  int64_t number = 0;
  try {
    for (const std::string& line : split(lines, '\n')) {
      ++number;
      if (!line.empty()) visit(nlohmann::ordered_json::parse(line));
    }
  } catch (const nlohmann::json::exception&) {
    throw InputError(source, ", line ", number, ": this is not a line that a run writes. Mend or remove it.");
  }
}

}  // namespace lockstep::detail
