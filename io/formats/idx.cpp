// IDX, the format of MNIST: two zero bytes, a type, a count of dimensions, their sizes, and the values. All numbers
// are big-endian. Images and labels are in separate files.

#include <algorithm>
#include <cstring>

#include <lockstep/io/fields/array_file.h>
#include <lockstep/io/files.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

std::optional<at::ScalarType> type_of(char code) {
  const std::map<char, at::ScalarType> types{{0x08, at::kByte}, {0x09, at::kChar},  {0x0b, at::kShort},
                                             {0x0c, at::kInt},  {0x0d, at::kFloat}, {0x0e, at::kDouble}};
  const auto found = types.find(code);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

at::Tensor read_idx(const fs::path& path) {
  const std::string bytes = read_unpacked(path);
  const at::ScalarType type = type_of(bytes[2]).value_or(at::kByte);
  const size_t width = c10::elementSize(type);
  const size_t header = 4 + (4 * static_cast<size_t>(static_cast<unsigned char>(bytes[3])));

  std::vector<int64_t> sizes;
  size_t promised = width;
  bool overflows = false;
  for (size_t at = 4; at + 4 <= std::min(header, bytes.size()); at += 4) {
    uint32_t big_endian = 0;
    std::memcpy(&big_endian, bytes.data() + at, 4);
    sizes.push_back(__builtin_bswap32(big_endian));
    overflows = __builtin_mul_overflow(promised, sizes.back(), &promised) || overflows;
  }
  if (overflows || bytes.size() < header || bytes.size() - header != promised) {
    throw InputError(quote_path(path), ": the header promises ", join(sizes, " x "), " values, which the file's ",
                     bytes.size(), " bytes do not match. Copy or download it again.");
  }
  checked_bytes(sizes, width, quote_path(path));
  at::Tensor values = at::empty(sizes, type);
  std::memcpy(values.data_ptr(), bytes.data() + header, promised);
  swap_bytes(bytes_of(values), promised, width);
  return values;
}

}  // namespace

bool is_idx(std::string_view head) {
  return head.size() >= 4 && head[0] == 0 && head[1] == 0 && type_of(head[2]) && head[3] > 0;
}

fs::path idx_labels_beside(const fs::path& images) {
  std::string name = images.filename().string();
  const size_t word = name.rfind("images");
  if (word == std::string::npos) return {};
  name.replace(word, 6, "labels");
  if (const size_t rank = name.rfind("idx"); rank != std::string::npos && rank + 3 < name.size() &&
                                             std::isdigit(static_cast<unsigned char>(name[rank + 3])) != 0) {
    name[rank + 3] = '1';
  }
  return images.parent_path() / name;
}

DataFilePointer open_idx(const fs::path& path) {
  return open_arrays(quote_path(path), {.name = "IDX", .kind = Format::idx},
                     {{"", [values = read_idx(path)] { return StoredField{.numbers = array_of(values)}; }}});
}

}  // namespace lockstep::detail
