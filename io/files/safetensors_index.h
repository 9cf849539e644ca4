#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <c10/core/ScalarType.h>

namespace lockstep::detail {

/// The header of a safetensors file, checked against the file's size.
struct SafetensorsIndex {
  struct Entry {
    std::vector<int64_t> sizes;
    c10::ScalarType type = c10::kFloat;
    size_t offset = 0;
    size_t bytes = 0;
  };

  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
};

/// By a file's first bytes: a length of under 4 GB, and the start of a JSON object.
inline bool is_safetensors(std::string_view head) {
  return head.size() > 8 && head[8] == '{' && head.substr(4, 4) == std::string_view("\0\0\0\0", 4);
}

SafetensorsIndex index_safetensors(const std::filesystem::path& path);

}  // namespace lockstep::detail
