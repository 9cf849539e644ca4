#include <sstream>

#include <fcntl.h>

#include <lockstep/io/files/fence.h>
#include <lockstep/io/run_log.h>

namespace lockstep::detail {

std::string_view LogJournal::rest_of(std::string_view log, size_t most) {
  if (log.size() - bytes_ <= most) return log.substr(bytes_);
  try {
    const File file(behind_fence(file_), O_WRONLY | O_APPEND | O_CREAT);
    if (file.size() != offset_ + bytes_) {  // An earlier start has gone further, or elsewhere.
      offset_ = file.size();
      bytes_ = 0;
      checksum_ = Checksum();
    }
    file.append(log.substr(bytes_));
    file.sync();
    file.close();
  } catch (const FileError&) {
    return log.substr(bytes_);  // The checkpoint takes it after all, and if the disk is full, says so.
  }
  checksum_.add(log.substr(bytes_));
  bytes_ = log.size();
  return {};
}

std::string LogJournal::reference() const {
  return bytes_ == 0 ? "" : concat(offset_, ' ', bytes_, ' ', checksum_.hex());
}

std::optional<std::string> LogJournal::read(const fs::path& checkpoints, const std::string& reference) {
  size_t offset = 0;
  size_t bytes = 0;
  std::string expected;
  std::istringstream(reference) >> offset >> bytes >> expected;
  const fs::path source = checkpoints / file_.filename();
  if (!fs::exists(source) || fs::file_size(source) < offset + bytes) return std::nullopt;

  std::string text(bytes, '\0');
  File(source, O_RDONLY).read_at(offset, text.data(), bytes);
  Checksum checksum;
  checksum.add(text);
  if (checksum.hex() != expected) return std::nullopt;
  if (fs::equivalent(checkpoints, file_.parent_path())) {
    offset_ = offset;
    bytes_ = bytes;
    checksum_ = checksum;
  }
  return text;
}

}  // namespace lockstep::detail
