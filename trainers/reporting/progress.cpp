#include <algorithm>
#include <cmath>
#include <iomanip>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/console.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/text.h>
#include <lockstep/trainers/reporting/progress.h>

namespace lockstep::detail {

std::string describe(const Scores& scores) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : scores) {
    if (name == "samples" || name == "also_in_training") continue;
    parts.insert(name == "loss" ? parts.begin() : parts.end(),
                 concat(printable(name), ' ', std::setprecision(4), value));
  }
  return parts.empty() ? "no scores" : join(parts);
}

std::string describe(const Record& evaluation) {
  const auto samples = evaluation.scores.find("samples");
  const auto seen = evaluation.scores.find("also_in_training");
  const std::string of_them = seen == evaluation.scores.end()
                                  ? ""
                                  : concat(", ", with_commas(std::llround(seen->second)), " of them also in training");
  return concat(evaluation.split == "test" ? "Test" : concat("Validation after update ", evaluation.step), ": ",
                describe(evaluation.scores),
                samples == evaluation.scores.end()
                    ? ""
                    : concat(" (", counted(std::llround(samples->second), "sample"), of_them, ")"));
}

Progress::Progress(int64_t first_step, int64_t last_step)
    : first_step_(first_step), last_step_(last_step), started_(now_seconds()), on_terminal_(terminal_width()) {}

Progress::~Progress() { set_status_line(""); }

void Progress::advance(const Record& update, int64_t samples, bool logged) {
  constexpr double seconds_between_draws = 0.1;
  samples_ += samples;
  const double now = now_seconds();
  const bool draws = on_terminal_ && now - drawn_ >= seconds_between_draws;
  if (!logged && !draws) return;

  const double elapsed = std::max(now - started_, 1e-9);
  const double left =
      elapsed * static_cast<double>(last_step_ - update.step) / static_cast<double>(update.step - first_step_);
  const auto loss = update.scores.find("loss");
  const std::string text =
      concat(update.step, '/', last_step_, "  epoch ", update.epoch, "  ",
             loss == update.scores.end() ? "no loss" : describe({*loss}), "  ",
             std::llround(static_cast<double>(samples_) / elapsed), " samples/s  ", readable_duration(left), " left");
  if (logged) log(on_terminal_ ? Level::debug : Level::info, concat("step ", text));
  if (draws) {
    set_status_line(text, static_cast<double>(update.step) / static_cast<double>(last_step_));
    drawn_ = now;
  }
}

}  // namespace lockstep::detail
