#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace lockstep::detail {

/// Appends all later messages to `file`, after the warnings so far. An empty path closes it.
void set_log_file(const std::filesystem::path& file);

/// Redraws the line at the foot of a terminal, which messages scroll above. Empty text removes it.
void set_status_line(std::string_view text);

/// The width of the terminal that this process's output reaches, or nothing if it ends in a file or a pipe.
std::optional<int> terminal_width();

}  // namespace lockstep::detail
