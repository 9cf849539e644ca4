#include <numeric>

#include <lockstep/io/files/sizes.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {

int64_t checked_bytes(c10::IntArrayRef sizes, size_t element_bytes, const std::string& what) {
  constexpr int64_t most_bytes = int64_t{1} << 56;
  auto bytes = static_cast<int64_t>(element_bytes);
  bool possible = true;
  for (const int64_t size : sizes) possible = possible && size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes);
  if (!possible || bytes > most_bytes) {
    throw InputError(what, " claims the impossible shape ", sizes, ". Copy or download the file again.");
  }
  if (sizes.empty() || bytes == 0) throw InputError(what, " has no rows of values. Name another field or file.");
  return bytes;
}

std::vector<int64_t> first_rows(int64_t count) {
  std::vector<int64_t> rows(static_cast<size_t>(count));
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

}  // namespace lockstep::detail
