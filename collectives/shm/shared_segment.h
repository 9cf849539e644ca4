#pragma once

#include <cstddef>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/mpi.h>

namespace lockstep::detail {

class NoSharedMemory : public Error {
 public:
  using Error::Error;
};

/// Zeroed memory that all ranks of a node map, in equal parts.
///
/// This is not an MPI window, for two reasons. Freeing a window is collective, but tensors die when they like. And a
/// window larger than /dev/shm ends in SIGBUS on first use, whereas this reserves its pages at once.
class SharedSegment {
 public:
  /// Collective. Throws NoSharedMemory on every rank if any cannot have it.
  SharedSegment(const MpiComm& node, size_t part_bytes, int parts);
  ~SharedSegment();
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;

  /// Rank r's part. A segment of one part is everyone's.
  std::byte* part(int rank) const { return base_ + (stride_ * static_cast<size_t>(rank % parts_)); }
  bool contains(const std::byte* address) const { return address >= base_ && address < base_ + bytes(); }

 private:
  size_t bytes() const { return stride_ * static_cast<size_t>(parts_); }

  std::byte* base_ = nullptr;
  size_t stride_;
  int parts_;
};

}  // namespace lockstep::detail
