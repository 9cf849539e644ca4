#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include <iconv.h>
#include <utf8proc.h>

#include <lockstep/io/files/encoding.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

struct Converted {
  /// Up to the first byte that could not be read.
  std::string text;
  bool whole = true;
};

Converted convert(std::string_view bytes, const std::string& from, const char* to = "UTF-8") {
  iconv_t opened = iconv_open(to, from.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    throw InputError("the encoding ", quote(from), " is unknown. Give ", option("encoding"),
                     " a name that `iconv -l` lists.");
  }
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);
  Converted result;
  std::string block(std::min<size_t>((4 * bytes.size()) + 16, size_t{1} << 20U), '\0');
  char* in = const_cast<char*>(bytes.data());  // iconv only reads it.
  size_t in_left = bytes.size();
  // The last round has no input, and fetches a letter that was held back in case an accent followed.
  for (bool last = false; result.whole && !last;) {
    last = in_left == 0;
    char* out = block.data();
    size_t out_left = block.size();
    const size_t status = iconv(converter.get(), last ? nullptr : &in, &in_left, &out, &out_left);
    result.whole = status != SIZE_MAX || errno == E2BIG;
    result.text.append(block.data(), out);
  }
  return result;
}

// Null if the bytes start with no byte-order mark.
const char* marked_encoding(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  return bytes.starts_with("\xef\xbb\xbf") ? "UTF-8" : nullptr;
}

std::string place_of_end(std::string_view text, const std::string& name) {
  return concat(name, ", line ", 1 + std::ranges::count(with_line_feeds(std::string(text)), '\n'));
}

std::string composed(std::string text, int more_options) {
  if (is_ascii(text)) return text;
  const auto plain_space = [](utf8proc_int32_t letter, void* /*unused*/) -> utf8proc_int32_t {
    return letter == 0xA0 || letter == 0x2007 || letter == 0x202F ? ' ' : letter;
  };
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length = utf8proc_map_custom(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | more_options), plain_space, nullptr);
  const std::unique_ptr<void, decltype(&std::free)> owner(result, std::free);
  if (length < 0) throw InputError(quote(text), " cannot be read as Unicode: ", utf8proc_errmsg(length), ". Mend it.");
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(length)};
}

}  // namespace

bool is_ascii(std::string_view bytes) {
  unsigned char all = 0;
  for (const char byte : bytes) all |= static_cast<unsigned char>(byte);
  return all < 0x80;
}

bool is_utf8(std::string_view bytes) { return is_ascii(bytes) || convert(bytes, "UTF-8", "UTF-16LE").whole; }

std::string decode_text(std::string bytes, const std::string& name, const std::string& encoding) {
  const char* marked = marked_encoding(bytes);
  const std::string from = marked != nullptr ? marked : (encoding.empty() ? "UTF-8" : encoding);
  auto [text, whole] = from == "UTF-8" && is_ascii(bytes) ? Converted{.text = std::move(bytes)} : convert(bytes, from);
  if (const size_t nul = text.find('\0'); nul != std::string::npos) {
    throw InputError(place_of_end(std::string_view(text).substr(0, nul), name), " has a NUL character (\\x00). Remove ",
                     "it; or if the file is UTF-16, pass ", option("encoding", "utf-16le"),
                     "; or if it is no text, save it as CSV.");
  }
  if (!whole) {
    throw InputError(place_of_end(text, name), " has a byte that is not ", printable(from), ". Mend it, save the file ",
                     "as UTF-8, or name a data file's encoding, as in ", option("encoding", "windows-1252"), ".");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return std::move(text);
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
  Converted result = convert(bytes, "UTF-32LE");
  if (!result.whole) throw InputError(name, " holds text that is not Unicode. Write the file again.");
  return std::move(result.text);
}

std::string normal_form(std::string text) { return composed(std::move(text), 0); }

std::string loose_form(const std::string& text) {
  std::string form = composed(lowercase(text), UTF8PROC_CASEFOLD | UTF8PROC_COMPAT);
  if (form.size() > 1 && form.ends_with('.')) form.pop_back();
  return form;
}

}  // namespace lockstep::detail
