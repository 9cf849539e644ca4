#include <array>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <mutex>
#include <vector>

#include <lockstep/runtime/console.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>

namespace lockstep {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

struct Sinks {
  std::mutex mutex;
  Level console_level = Level::info;
  std::ofstream file;
  std::vector<std::string> unfiled_warnings;
  std::string status;
};

Sinks& sinks() {
  static Sinks current;
  return current;
}

std::string_view name_of(Level level) {
  constexpr std::array<std::string_view, 4> names{"debug", "info", "warning", "error"};
  return names.at(static_cast<size_t>(level));
}

std::string file_entry(Level level, const std::string& message) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return concat(std::put_time(&local, "%F %T "), std::left, std::setw(8), name_of(level), message, '\n');
}

}  // namespace

void log(Level level, const std::string& message) {
  Sinks& to = sinks();
  const std::scoped_lock lock(to.mutex);
  if (to.file.is_open()) {
    to.file << file_entry(level, message) << std::flush;
  } else if (level == Level::warning) {
    to.unfiled_warnings.push_back(file_entry(level, message));
  }
  if (level < to.console_level) return;
  if (!to.status.empty()) std::cout << erase_line;
  if (level >= Level::warning) {
    std::cout << std::flush;
    std::cerr << concat(name_of(level), ": ", message, '\n');
  } else {
    std::cout << message << '\n';
  }
  if (level == Level::error) to.status.clear();
  std::cout << to.status << std::flush;
}

void set_console_level(Level level) {
  const std::scoped_lock lock(sinks().mutex);
  sinks().console_level = level;
}

bool detail::reaches_console(Level level) {
  const std::scoped_lock lock(sinks().mutex);
  return level >= sinks().console_level;
}

void detail::set_log_file(const std::filesystem::path& file) {
  Sinks& to = sinks();
  const std::scoped_lock lock(to.mutex);
  to.file = file.empty() ? std::ofstream() : std::ofstream(file, std::ios::app);
  if (file.empty()) return;
  if (!to.file) throw Error("cannot write ", quote(file.string()), ": ", std::strerror(errno));
  to.file << join(to.unfiled_warnings, "") << std::flush;
  to.unfiled_warnings.clear();
}

void detail::set_status_line(std::string_view text) {
  Sinks& to = sinks();
  const std::scoped_lock lock(to.mutex);
  if ((text.empty() && to.status.empty()) || to.console_level > Level::info) return;
  to.status = text;
  std::cout << concat(erase_line, text) << std::flush;
}

}  // namespace lockstep
