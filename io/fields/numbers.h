#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Numbers as people and spreadsheets write them.
namespace lockstep::detail {

/// Whether a trimmed cell says that there is no value: empty, NA, null and the like.
bool is_missing(std::string_view cell);

/// The same for text, as R, pandas and spreadsheets write a gap. `none` and `?` are often meant as they stand.
bool names_a_gap(std::string_view text);

/// Reads a trimmed cell whose decimal mark is `mark`. With `grouped`, the other of point and comma may separate
/// thousands. True and false are 1 and 0, and a missing value is NaN.
std::optional<double> parse_cell(std::string_view cell, char mark, bool grouped);

/// The same text for the same number however it was stored: 1 for 1.0, and nothing for NaN.
/// A fraction is rounded to single precision, so that a file of floats and one of text agree, unless it is `wide`.
std::string shortest_form(double value, bool wide = false);
std::string shortest_form(std::integral auto value) { return std::to_string(value); }

/// Whether the cell is a number under either decimal mark.
bool could_be_number(std::string_view cell);

}  // namespace lockstep::detail
