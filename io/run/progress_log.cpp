#include <lockstep/io/files/json_lines.h>
#include <lockstep/io/run_log.h>

namespace lockstep::detail {
namespace {

using Json = nlohmann::ordered_json;

void replay_start(const Json& event, int64_t step, RecordedRun& run) {
  run.throughput.erase(run.throughput.upper_bound(step), run.throughput.end());
  std::erase_if(run.resumed_from, [&](int64_t earlier) { return earlier >= step; });
  if (event.at("resumed").get<bool>()) run.resumed_from.push_back(step);
  run.steps = step;
  run.planned_steps = event.at("last_step");
  run.best_step = event.at("best_step").is_null() ? std::nullopt : std::optional(event.at("best_step").get<int64_t>());
  run.monitor = event.at("monitor");
  run.device = event.at("device");
  run.ranks.clear();
  for (const Json& host : event.at("hosts")) run.ranks.push_back({.host = host.get<std::string>()});
}

// An event that a later release has added is passed over.
void replay(const Json& event, RecordedRun& run) {
  const std::string kind = event.at("event");
  const int64_t step = event.at("step");
  if (kind == "start") {
    replay_start(event, step, run);
  } else if (kind == "speed") {
    run.throughput[step] = event.at("samples_per_second");
  } else if (kind == "best") {
    run.best_step = step;
  } else if (kind == "phases") {
    for (size_t rank = 0; rank < run.ranks.size(); ++rank)
      run.ranks[rank].milliseconds = event.at("timing_by_rank").at(rank).get<Scores>();
  }
}

}  // namespace

std::string start_line(const Start& start) {
  return dump({{"event", "start"},
               {"step", start.step},
               {"resumed", start.resumed},
               {"last_step", start.last_step},
               {"best_step", start.best_step ? Json(*start.best_step) : Json()},
               {"monitor", start.monitor},
               {"device", start.device},
               {"hosts", start.hosts}});
}

std::string speed_line(int64_t step, double samples_per_second) {
  return dump({{"event", "speed"}, {"step", step}, {"samples_per_second", samples_per_second}});
}

std::string phases_line(int64_t step, const std::vector<Scores>& by_rank) {
  return dump({{"event", "phases"}, {"step", step}, {"timing_by_rank", by_rank}});
}

std::string best_line(int64_t step) { return dump({{"event", "best"}, {"step", step}}); }

std::string restart_line(const Restart& restart, const std::string& id) {
  return dump({{"event", "restart"},
               {"step", restart.step},
               {"cause", restart.cause},
               {"updates_lost", restart.updates_lost},
               {"nodes", restart.nodes},
               {"seconds", restart.seconds},
               {"id", id}});
}

void replay_progress(const std::string& lines, const std::string& source, RecordedRun& run) {
  std::map<std::string, size_t> restart_of_id;
  for_each_line(lines, source, [&](const Json& event) {
    replay(event, run);
    if (event.at("event") != "restart") return;
    const size_t index = restart_of_id.emplace(event.at("id"), restart_of_id.size()).first->second;
    run.restarts.resize(restart_of_id.size());
    run.restarts[index] = {.cause = event.at("cause"),
                           .step = event.at("step"),
                           .updates_lost = event.at("updates_lost"),
                           .nodes = event.at("nodes"),
                           .seconds = event.at("seconds").get<Scores>()};
  });
}

}  // namespace lockstep::detail
