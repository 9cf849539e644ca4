#pragma once

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/arrow/arrow_files.h>
#include <lockstep/io/files/cache.h>

namespace lockstep::detail {

/// One field, or several with no lists side by side, row after row and in the narrowest type that rounds nothing.
/// They are in memory, or past `in_memory_bytes` in the cache, where the next start finds them.
Column convert_fields(const ArrowFiles& files, const Names& fields, int64_t in_memory_bytes, const Cache& cache);

}  // namespace lockstep::detail
