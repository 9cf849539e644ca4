#include <algorithm>

#include <lockstep/runtime/console.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {

// Stays short of the last column: a line that wraps cannot be redrawn.
void set_status_line(const std::string& text, double fraction) {
  const auto room = static_cast<size_t>(std::max(terminal_width().value_or(80) - 1, 1));
  constexpr size_t frame = 3;
  if (room < text.size() + frame + 5) {
    set_status_line(text.substr(0, room));
    return;
  }
  const size_t width = std::min<size_t>(30, room - text.size() - frame);
  const auto filled = static_cast<size_t>(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(width));
  set_status_line(concat('[', std::string(filled, '#'), std::string(width - filled, '-'), "] ", text));
}

ProgressBar::ProgressBar(std::string text)
    : text_(std::move(text)), draws_(!text_.empty() && reaches_console(Level::info) && terminal_width()) {
  if (!text_.empty() && !draws_) log(Level::info, text_ + '.');
}

ProgressBar::~ProgressBar() {
  if (draws_) set_status_line("");
}

void ProgressBar::show(double fraction) const {
  if (draws_) set_status_line(text_, fraction);
}

}  // namespace lockstep::detail
