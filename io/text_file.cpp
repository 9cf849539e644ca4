#include <lockstep/io/detail/files.h>
#include <lockstep/io/formats/encoding.h>
#include <lockstep/io/text_file.h>

namespace lockstep {

std::string read_text_file(const std::filesystem::path& path) {
  return detail::decode_text(detail::read_unpacked(path), detail::quote_path(path));
}

}  // namespace lockstep
