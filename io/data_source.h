#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace lockstep {

/// The files of one split. Their rows follow one another.
struct DataSource {
  std::vector<std::filesystem::path> files;
  /// One for each of `files`, where the labels are kept apart. An IDX file finds its own by name.
  std::vector<std::filesystem::path> label_files;
};

enum class TextFormat : uint8_t { csv, json, plain };

/// What settles a text file that could be read in two ways. Unset means that the file itself must tell.
struct ReadOptions {
  std::optional<TextFormat> format;
  std::optional<char> delimiter;
  std::optional<char> decimal_mark;
  /// Whether a CSV file's first row names the columns. Without one they are 1, 2, 3 and so on, and the last `label`.
  std::optional<bool> header;
};

}  // namespace lockstep
