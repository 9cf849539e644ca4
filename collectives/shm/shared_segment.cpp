#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <lockstep/collectives/common/parts.h>
#include <lockstep/collectives/shm/shared_segment.h>
#include <lockstep/runtime/huge_pages.h>

namespace lockstep::detail {
namespace {

size_t whole_pages(size_t bytes) {
  const size_t page = bytes >= huge_page / 2 ? huge_page : static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return ((bytes / page) + 1) * page;
}

// Every rank opens the object, and then it loses its name while still empty, so a killed job leaves nothing. Only the
// first creates it: in containers each rank may have a /dev/shm of its own, and the others then find nothing.
int open_together(const MpiComm& node) {
  const std::string own = concat("/lockstep-", getpid(), '-', std::random_device()());
  int descriptor = node.rank() == 0 ? shm_open(own.c_str(), O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR) : -1;
  int error = errno;
  const std::string name = node.all_gather(own).front();
  if (node.rank() != 0) {
    descriptor = shm_open(name.c_str(), O_RDWR, 0);
    error = errno;
  }
  node.barrier();
  if (node.rank() == 0) shm_unlink(name.c_str());
  return descriptor >= 0 ? descriptor : -error;
}

// Huge pages need an address that is a multiple of their size, so it maps into a larger hole and trims that.
void* map_aligned(int descriptor, size_t bytes) {
  void* hole = mmap(nullptr, bytes + huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (hole == MAP_FAILED) return hole;
  const size_t before = huge_page - (reinterpret_cast<uintptr_t>(hole) % huge_page);
  std::byte* aligned = static_cast<std::byte*>(hole) + before;
  munmap(hole, before);
  if (before < huge_page) munmap(aligned + bytes, huge_page - before);
  return mmap(aligned, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, 0);
}

int reserve(int descriptor, size_t begin, size_t length) {
  int error = length > 0 ? EINTR : 0;
  while (error == EINTR) error = posix_fallocate(descriptor, static_cast<off_t>(begin), static_cast<off_t>(length));
  return error;
}

}  // namespace

SharedSegment::SharedSegment(const MpiComm& node, size_t part_bytes, int parts)
    : stride_(whole_pages(part_bytes)), parts_(parts) {
  const int descriptor = open_together(node);
  // Each rank reserves its own share, which puts those pages in the memory nearest to it.
  const Parts shares(bytes(), node.size());
  int error = descriptor < 0 ? -descriptor : reserve(descriptor, shares.begin(node.rank()), shares.length(node.rank()));
  if (error == 0) {
    void* mapped = map_aligned(descriptor, bytes());
    error = mapped == MAP_FAILED ? errno : 0;
    if (error == 0) base_ = static_cast<std::byte*>(mapped);
  }
  if (descriptor >= 0) close(descriptor);

  const std::vector<std::string> reasons = node.all_gather(error == 0 ? "" : std::strerror(error));
  const std::string reason = reasons.front().empty() ? std::ranges::max(reasons) : reasons.front();
  if (reason.empty()) {
    // A rank's own share first. The second call only maps what the others have made.
    collapse_into_huge_pages(base_ + shares.begin(node.rank()), shares.length(node.rank()));
    node.barrier();
    collapse_into_huge_pages(base_, bytes());
    return;
  }
  if (base_ != nullptr) munmap(base_, bytes());
  if (reason == std::strerror(ENOENT)) throw NoSharedMemory("the ranks of a node do not share one /dev/shm");
  throw NoSharedMemory("/dev/shm cannot hold ", (bytes() >> 20U) + 1, " MB more (", reason, ")");
}

SharedSegment::~SharedSegment() { munmap(base_, bytes()); }

}  // namespace lockstep::detail
