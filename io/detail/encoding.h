#pragma once

#include <string>
#include <string_view>

namespace lockstep::detail {

bool is_utf8(std::string_view bytes);

/// A text file's bytes as UTF-8 with no byte-order mark. They may be UTF-8, UTF-16 with a mark, or Windows-1252.
/// Throws an InputError, naming the file as `name`, if they are not text.
std::string decode_text(std::string bytes, const std::string& name);

/// With every line ending as a line feed.
std::string with_line_feeds(std::string text);

/// UTF-32 in the machine's byte order as UTF-8.
std::string from_utf32(std::string_view bytes, const std::string& name);

}  // namespace lockstep::detail
