#pragma once

#include <cstdint>
#include <string>

// This process's messages: to the console, and to a log file while one is open. Safe on any thread.
namespace lockstep {

enum class Level : uint8_t { debug, info, warning, error };

/// Writes one message. All levels go to the file; warnings and errors go to standard error.
void log(Level level, const std::string& message);

/// The least level that reaches the console (`info`).
void set_console_level(Level level);

}  // namespace lockstep
