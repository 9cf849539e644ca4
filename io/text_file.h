#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

/// A text file, gzipped or not, as UTF-8. It must be UTF-8, or start with a byte-order mark.
/// Every line of the result ends in a line feed alone.
std::string read_text_file(const std::filesystem::path& path);

/// The file appears whole or not at all.
void write_text_file(const std::filesystem::path& path, const std::string& text);

}  // namespace lockstep
