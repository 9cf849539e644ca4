#pragma once

#include <lockstep/io/fields/data_file.h>
#include <lockstep/io/files/cache.h>

namespace lockstep::detail {

/// Whether it is a Parquet file, or an Arrow file or stream.
bool is_arrow(const fs::path& path);

/// Such files, one after another. Numbers that would take more memory than `in_memory_bytes` go to the cache.
DataFilePointer open_arrow_table(const std::vector<fs::path>& files, int64_t in_memory_bytes, Cache cache);

}  // namespace lockstep::detail
