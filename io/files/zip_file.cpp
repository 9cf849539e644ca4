#include <algorithm>
#include <utility>

#include <zip.h>

#include <lockstep/io/files.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::detail {
namespace {

[[noreturn]] void refuse_archive(const std::filesystem::path& path, const std::string& reason) {
  throw InputError(quote_path(path), " is a damaged zip archive (", reason, "). Copy or write it again.");
}

}  // namespace

ZipFile::ZipFile(const std::filesystem::path& path) : path_(path) {
  require_readable(path);
  int code = 0;
  zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code);
  if (archive == nullptr) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = code == ZIP_ER_NOZIP ? "it has no list of contents" : zip_error_strerror(&error);
    zip_error_fini(&error);
    refuse_archive(path, reason);
  }
  archive_.reset(archive, zip_discard);
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    if (const char* name = zip_get_name(archive, static_cast<zip_uint64_t>(i), 0)) names_.emplace_back(name);
  }
}

std::string ZipFile::read(const std::string& name) const {
  auto* archive = static_cast<zip_t*>(archive_.get());
  zip_stat_t entry;
  if (zip_stat(archive, name.c_str(), 0, &entry) != 0) refuse_archive(path_, concat("it lacks ", quote(name)));
  const size_t packed = std::min<size_t>(entry.comp_size, std::filesystem::file_size(path_));
  if (entry.size > most_plausible_unpacked(packed)) {
    throw InputError(quote_path(path_), ": ", quote(name),
                     " unpacks to more than 200 times its size. If that is right, write it without compression.");
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) refuse_archive(path_, concat(quote(name), ": ", zip_strerror(archive)));
  require_memory(static_cast<double>(entry.size), concat(quote_path(path_), ": ", quote(name)),
                 "Store large data as HDF5 or .npy, which are read as needed.");
  // Asking for one byte too many reaches the end, where the checksum is compared. zlib counts a read in 32 bits.
  constexpr size_t most_at_once = size_t{1} << 30U;
  std::string bytes(entry.size + 1, '\0');
  size_t filled = 0;
  zip_int64_t got = 1;
  while (got > 0 && filled < bytes.size()) {
    got = zip_fread(file.get(), &bytes[filled], std::min(most_at_once, bytes.size() - filled));
    filled += static_cast<size_t>(std::max<zip_int64_t>(got, 0));
  }
  if (got < 0 || filled != entry.size) {
    refuse_archive(path_, concat(quote(name), ": ", got < 0 ? zip_file_strerror(file.get()) : "it has another size"));
  }
  bytes.pop_back();
  return bytes;
}

}  // namespace lockstep::detail
