#pragma once

#include <optional>

#include <lockstep/io/fields/words.h>

namespace lockstep::detail {

/// A list in one cell of a table.
struct ListCell {
  Names items;
  /// Lists within it must have equal lengths.
  std::vector<int64_t> shape;
};

/// Reads a list as JSON, Python or NumPy write it: `[1, 2]`, `['a', 'b']`, `[[1 2] [3 4]]`. Nothing if it is none.
std::optional<ListCell> parse_list(std::string_view cell);

/// Reads whole numbers with spaces between them.
std::optional<ListCell> parse_spaced_integers(std::string_view cell);

/// The runs of characters between white space.
std::vector<std::string_view> split_at_spaces(std::string_view text);

}  // namespace lockstep::detail
