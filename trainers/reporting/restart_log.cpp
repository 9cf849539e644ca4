#include <lockstep/runtime/supervision.h>
#include <lockstep/trainers/reporting/restart_log.h>

namespace lockstep::detail {

RestartLog::RestartLog(const Reporter& reporter, int64_t step, int nodes)
    : reporter_(reporter), began_(wall_clock_seconds()) {
  const std::optional<Supervision>& supervision = Supervision::of_process();
  const std::vector<Break> breaks = supervision ? supervision->breaks : std::vector<Break>();
  // A start that ended before it trained is part of the time that the one before lost.
  for (size_t i = 0; i < breaks.size(); ++i) {
    const Break& each = breaks[i];
    const bool is_last = i + 1 == breaks.size();
    const double next = is_last ? process_started_at() : breaks[i + 1].noticed_at - breaks[i + 1].noticing_seconds;
    const Restart restart{.cause = each.cause,
                          .step = step,
                          .updates_lost = std::max<int64_t>(0, each.updates - step),
                          .nodes = nodes,
                          .seconds = {{"noticing", each.noticing_seconds},
                                      {"starting", std::max(0.0, next - each.noticed_at)},
                                      {"loading", is_last ? began_ - next : 0},
                                      {"redoing", 0}}};
    const std::string id = concat(supervision->id, '-', each.generation);
    reporter.note(restart_line(restart, id));
    log(Level::info, concat("Restart: ", restart.cause, ". ", counted(restart.updates_lost, "update"),
                            " to do again, on ", counted(nodes, "node"), "."));
    if (restart.updates_lost > 0) std::tie(redoing_, id_) = std::pair(restart, id);
  }
}

void RestartLog::after_update(int64_t step) {
  if (!redoing_ || step < redoing_->step + redoing_->updates_lost) return;
  redoing_->seconds["redoing"] = wall_clock_seconds() - began_;
  reporter_.note(restart_line(*std::exchange(redoing_, std::nullopt), id_));
}

}  // namespace lockstep::detail
