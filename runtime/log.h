#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

// This process's messages: to the console, and to a log file while one is open. Safe on any thread.
namespace lockstep {

enum class Level : uint8_t { debug, info, warning, error };

/// Writes one message. All levels go to the file; warnings and errors go to standard error.
void log(Level level, const std::string& message);

/// The least level that reaches the console (`info`).
void set_console_level(Level level);

namespace detail {

/// Appends all later messages to `file`, after the warnings so far. An empty path closes it.
void set_log_file(const std::filesystem::path& file);

/// Redraws the line at the foot of a terminal, which messages scroll above. Empty text removes it.
void set_status_line(std::string_view text);

}  // namespace detail
}  // namespace lockstep
