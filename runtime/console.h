#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/runtime/log.h>

namespace lockstep::detail {

/// Appends all later messages to `file`, after the warnings so far. An empty path closes it.
void set_log_file(const std::filesystem::path& file);

bool reaches_console(Level level);

/// Redraws the line at the foot of a terminal, which messages scroll above. Empty text removes it.
void set_status_line(std::string_view text);

/// The same with a bar before the text, filled to `fraction`.
void set_status_line(const std::string& text, double fraction);

/// For a long task: a bar on a terminal while it lives, and otherwise one line. With no text, nothing.
class ProgressBar {
 public:
  explicit ProgressBar(std::string text);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(double fraction) const;

 private:
  std::string text_;
  bool draws_;
};

/// The width of the terminal that this process's output reaches, or nothing if it ends in a file or a pipe.
std::optional<int> terminal_width();

}  // namespace lockstep::detail
