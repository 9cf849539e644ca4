#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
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
  /// Whether a quotation mark at the start of a CSV file's cell quotes it, or is part of its text.
  std::optional<bool> quoting;
  /// Of text with no byte-order mark, by a name that iconv knows. By default UTF-8.
  std::string encoding;
};

}  // namespace lockstep
