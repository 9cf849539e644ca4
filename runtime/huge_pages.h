#pragma once

#include <cstddef>
#include <cstdint>

#include <ATen/ops/empty.h>
#include <sys/mman.h>

#include <lockstep/runtime/tensor.h>

// Large buffers are swept whole in every update, and matrix products stride across them. With pages of 2 MB, both
// stop missing the TLB. These are requests only: nothing but speed depends on the answer.
namespace lockstep::detail {

inline constexpr size_t huge_page = size_t{2} << 20U;

inline void advise_whole_huge_pages(void* data, size_t bytes, int advice) {
  const size_t skipped = (huge_page - (reinterpret_cast<uintptr_t>(data) % huge_page)) % huge_page;
  if (bytes >= skipped + huge_page)
    madvise(static_cast<std::byte*>(data) + skipped, (bytes - skipped) / huge_page * huge_page, advice);
}

/// For private memory that has not been written yet.
inline void prefer_huge_pages(void* data, size_t bytes) { advise_whole_huge_pages(data, bytes, MADV_HUGEPAGE); }

inline at::Tensor large_zeros(int64_t elements, const at::TensorOptions& options) {
  const at::Tensor buffer = at::empty({elements}, options);
  if (buffer.is_cpu()) prefer_huge_pages(buffer.data_ptr(), buffer.nbytes());
  return buffer.zero_();
}

/// For shared memory, on Linux 6.1 and later.
inline void collapse_into_huge_pages(void* data, size_t bytes) {
  constexpr int collapse = 25;  // MADV_COLLAPSE, which older headers lack.
  advise_whole_huge_pages(data, bytes, collapse);
}

}  // namespace lockstep::detail
