#include <algorithm>
#include <bit>
#include <memory>
#include <optional>

#include <iconv.h>

#include <lockstep/io/detail/encoding.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

std::optional<std::string> convert(std::string_view bytes, const char* from, const char* to) {
  iconv_t opened = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(opened) == -1) throw Error("this system's iconv cannot read ", from);
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);
  std::string text(bytes.size() * 3, '\0');
  char* in = const_cast<char*>(bytes.data());  // iconv only reads it.
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  if (iconv(converter.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1)) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

bool is_ascii(std::string_view bytes) {
  unsigned char all = 0;
  for (const char byte : bytes) all |= static_cast<unsigned char>(byte);
  return all < 0x80;
}

// Windows-1252 is the wrong guess for a file that is UTF-8 but for a few bytes.
void refuse_broken_utf8(std::string_view bytes, bool marked, const std::string& name) {
  int64_t whole = 0;
  int64_t broken = 0;
  size_t first_broken = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    const auto length = static_cast<size_t>(std::countl_one(static_cast<unsigned char>(bytes[at])));
    if (length == 0) continue;
    const std::string_view rest = bytes.substr(at + 1, length - 1);
    const auto continues = [](char byte) { return std::countl_one(static_cast<unsigned char>(byte)) == 1; };
    if (length > 1 && length <= 4 && rest.size() == length - 1 && std::ranges::all_of(rest, continues)) {
      ++whole;
      at += rest.size();
    } else if (broken++ == 0) {
      first_broken = at;
    }
  }
  if (!marked && whole <= broken) return;
  throw InputError(name, ", line ", 1 + std::ranges::count(bytes.substr(0, first_broken), '\n'),
                   " has a byte that is not UTF-8, as the rest is. Mend it.");
}

}  // namespace

bool is_utf8(std::string_view bytes) { return is_ascii(bytes) || convert(bytes, "UTF-8", "UTF-16LE"); }

std::string decode_text(std::string bytes, const std::string& name) {
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const bool marked = bytes.starts_with("\xef\xbb\xbf");
  if (marked) bytes.erase(0, 3);
  std::optional<std::string> text;
  if (is_utf16 || !is_utf8(bytes)) {
    if (!is_utf16) refuse_broken_utf8(bytes, marked, name);
    text = convert(bytes, is_utf16 ? "UTF-16" : "WINDOWS-1252", "UTF-8");
  } else {
    text = std::move(bytes);
  }
  if (!text || text->find('\0') != std::string::npos) {
    throw InputError(name,
                     " is neither text nor in a format that Lockstep reads. Save text as UTF-8, and a "
                     "spreadsheet as CSV.");
  }
  return std::move(*text);
}

std::string with_line_feeds(std::string text) {
  size_t kept = std::min(text.find('\r'), text.size());
  for (size_t at = kept; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

std::string from_utf32(std::string_view bytes, const std::string& name) {
  std::optional<std::string> text = convert(bytes, "UTF-32LE", "UTF-8");
  if (!text) throw InputError(name, " holds text that is not Unicode. Write the file again.");
  return std::move(*text);
}

}  // namespace lockstep::detail
