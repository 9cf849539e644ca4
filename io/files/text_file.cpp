#include <lockstep/io/files.h>
#include <lockstep/io/files/encoding.h>

namespace lockstep {

std::string read_text_file(const std::filesystem::path& path) {
  return detail::with_line_feeds(detail::decode_text(detail::read_unpacked(path), detail::quote_path(path)));
}

void write_text_file(const std::filesystem::path& path, const std::string& text) { detail::replace_file(path, text); }

}  // namespace lockstep
