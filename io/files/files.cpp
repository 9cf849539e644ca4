#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <iomanip>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zlib.h>

#include <lockstep/io/files.h>
#include <lockstep/io/files/fence.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

constexpr size_t block_bytes = size_t{1} << 20U;

XXH3_state_t* as_state(const std::shared_ptr<void>& state) { return static_cast<XXH3_state_t*>(state.get()); }

int64_t stamp_of(const struct stat& status) {
  const std::array<int64_t, 3> facts{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  return static_cast<int64_t>(XXH3_64bits(facts.data(), sizeof facts));
}

}  // namespace

std::string quote_path(const fs::path& path) { return concat('\'', printable(path.string()), '\''); }

void require_readable(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) {
    throw InputError("cannot read ", quote_path(path), ": ", std::strerror(errno), ". Check the path",
                     path.is_relative() ? concat(", which counts from ", quote_path(fs::current_path())) : "", ".");
  }
  if (!fs::is_regular_file(path)) {
    throw InputError(quote_path(path), fs::is_directory(path) ? " is a folder" : " is a pipe or a device",
                     ". Name an ordinary file.");
  }
}

size_t most_plausible_unpacked(size_t packed_bytes) { return std::max(packed_bytes * 200, 64 * block_bytes); }

std::string read_unpacked(const fs::path& path, size_t limit) {
  require_readable(path);
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) throw InputError("cannot read ", quote_path(path), ": ", std::strerror(errno));
  gzbuffer(file.get(), block_bytes / 8);
  const size_t packed = fs::file_size(path);

  require_memory(static_cast<double>(std::min(packed, limit)), concat("reading ", quote_path(path)),
                 "Store the data as HDF5 or .npy, which are read as needed.");
  const size_t block = std::min(block_bytes, packed + 1);
  std::string bytes;
  bytes.reserve(std::min(packed + block, limit));
  for (int got = 1; got > 0 && bytes.size() < limit;) {
    const size_t filled = bytes.size();
    if (filled > most_plausible_unpacked(packed)) {
      throw InputError(quote_path(path),
                       " unpacks to more than 200 times its size. If that is right, gunzip it first.");
    }
    bytes.resize(filled + std::min(block, limit - filled));
    got = gzread(file.get(), bytes.data() + filled, static_cast<unsigned>(bytes.size() - filled));
    bytes.resize(filled + static_cast<size_t>(std::max(got, 0)));
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status != Z_OK) {
    throw InputError(quote_path(path), " is ", status == Z_BUF_ERROR ? "cut short" : "damaged",
                     " and cannot be unpacked. Copy or download it again.");
  }
  return bytes;
}

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail((flags & O_ACCMODE) == O_RDONLY ? "read" : "write");
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::close() const {
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail("write");
}

int64_t File::stamp() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("read");
  return stamp_of(status);
}

int File::try_to_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno; }

std::optional<FileState> state_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileState{.size = status.st_size,
                   .stamp = stamp_of(status),
                   .changed = (status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec};
}

void refuse_output_folder(const std::string& message, int reason) {
  if (reason == ENOSPC || reason == EDQUOT || reason == EFBIG)
    throw Error(message, ". Make room, and start the job again.");
  throw InputError(message, ". Choose another ", option("output"), " folder.");
}

void File::fail(const char* action) const {
  const int reason = errno;
  throw FileError(concat("cannot ", action, ' ', quote_path(path_), ": ", std::strerror(reason)), reason);
}

size_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("read");
  return static_cast<size_t>(status.st_size);
}

void File::read_at(size_t offset, void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(data) + done, bytes - done, static_cast<off_t>(offset + done));
    if (got == 0) throw Error(quote_path(path_), " ends too soon");
    if (got < 0 && errno != EINTR) fail("read");
    done += static_cast<size_t>(std::max<ssize_t>(got, 0));
  }
}

std::string File::read_all() const {
  std::string bytes(size(), '\0');
  read_at(0, bytes.data(), bytes.size());
  return bytes;
}

void File::write_at(size_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) fail("write");
    done += static_cast<size_t>(std::max<ssize_t>(put, 0));
  }
}

void File::append(std::string_view bytes) const { write_at(size(), bytes.data(), bytes.size()); }

void File::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail("write");
}

void File::start_sync() const { sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

void sync_path(const fs::path& path) { File(path.empty() ? "." : path, O_RDONLY).sync(); }

void replace_file(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  const fs::path temporary =
      Fence::staging_for(path).value_or(path.parent_path()) / concat('.', path.filename().string(), ".partial");
  try {
    write(temporary);
    sync_path(temporary);
    fs::rename(temporary, path);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove(temporary, ignored);
    throw;
  }
}

void replace_file(const fs::path& path, std::string_view content) {
  replace_file(path, [&](const fs::path& temporary) {
    const File file(temporary, O_WRONLY | O_CREAT | O_TRUNC);
    file.append(content);
    file.close();
  });
}

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) { XXH3_64bits_reset(as_state(state_)); }

void Checksum::add(const void* data, size_t bytes) { XXH3_64bits_update(as_state(state_), data, bytes); }

std::string Checksum::hex() const {
  return concat(std::hex, std::setw(16), std::setfill('0'), XXH3_64bits_digest(as_state(state_)));
}

uint64_t checksum_of(const void* data, size_t bytes) { return XXH3_64bits(data, bytes); }

std::string checksum_of_file(const fs::path& path) {
  const File file(path, O_RDONLY);
  Checksum checksum;
  std::string block;
  for (size_t done = 0, size = file.size(); done < size; done += block.size()) {
    block.resize(std::min(block_bytes, size - done));
    file.read_at(done, block.data(), block.size());
    checksum.add(block);
  }
  return checksum.hex();
}

}  // namespace lockstep::detail
