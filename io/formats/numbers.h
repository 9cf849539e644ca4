#pragma once

#include <optional>
#include <string_view>

// Numbers as people and spreadsheets write them.
namespace lockstep::detail {

/// Whether a trimmed cell says that there is no value: empty, NA, null and the like.
bool is_missing(std::string_view cell);

/// Reads a trimmed cell whose decimal mark is `mark`. With `grouped`, the other of point and comma may separate
/// thousands. True and false are 1 and 0, and a missing value is NaN.
std::optional<double> parse_cell(std::string_view cell, char mark, bool grouped);

/// Whether the cell is a number under either decimal mark.
bool could_be_number(std::string_view cell);

}  // namespace lockstep::detail
