#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep::detail {

/// Appends all later messages to `file`, after the warnings so far. An empty path closes it.
void set_log_file(const std::filesystem::path& file);

/// Redraws the line at the foot of a terminal, which messages scroll above. Empty text removes it.
void set_status_line(std::string_view text);

}  // namespace lockstep::detail
