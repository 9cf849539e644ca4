#pragma once

#include <string>
#include <string_view>

namespace lockstep::detail {

bool is_ascii(std::string_view bytes);
bool is_utf8(std::string_view bytes);

/// A text file's bytes as UTF-8 with no byte-order mark. Bytes without such a mark are in `encoding`, which is a name
/// that iconv knows, or if that is empty in UTF-8. An InputError names the file as `name`, and the line.
std::string decode_text(std::string bytes, const std::string& name, const std::string& encoding = "");

/// With every line ending as a line feed.
std::string with_line_feeds(std::string text);

/// UTF-32 in the machine's byte order as UTF-8.
std::string from_utf32(std::string_view bytes, const std::string& name);

/// In Unicode's composed form, NFC, and with plain spaces for no-break ones: what looks the same is the same.
std::string normal_form(std::string text);

/// The same, and without differences of letter case, of a letter's width or of a full stop at the end.
std::string loose_form(const std::string& text);

}  // namespace lockstep::detail
