#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <lockstep/cli/report/sections.h>

namespace lockstep::cli {
namespace {

// A row has a value for each run.
using Row = std::vector<std::string>;

Html table_of(Runs runs, const Html& rows) {
  Html head = element("td", {});
  for (size_t i = 0; i < runs.size(); ++i)
    head += element("th", {}, element("i", {{"class", colour_of(i)}}) + runs[i].folder.string());
  return element("table", {{"class", "facts"}}, (runs.size() > 1 ? element("tr", {}, head) : Html()) + rows);
}

Html row_of(const std::string& name, const Row& values) {
  if (std::ranges::all_of(values, &std::string::empty)) return {};
  Html cells = element("th", {}, name);
  for (const std::string& value : values) cells += element("td", {}, value);
  return element("tr", {}, cells);
}

template <class Describe>
Row each_run(Runs runs, Describe describe) {
  Row values;
  for (const RecordedRun& run : runs) values.push_back(describe(run));
  return values;
}

std::string updates_of(const RecordedRun& run) {
  return concat(with_commas(run.steps), run.planned_steps > run.steps ? " of " + with_commas(run.planned_steps) : "");
}

std::string job_of(const RecordedRun& run) {
  std::set<std::string> hosts;
  for (const RecordedRun::Rank& rank : run.ranks) hosts.insert(rank.host);
  if (hosts.empty()) return "";
  return concat(counted(std::ssize(run.ranks), "rank"), " on ", counted(std::ssize(hosts), "host"), ", ", run.device);
}

std::string median_speed(const RecordedRun& run) {
  std::vector<double> speeds;
  for (const auto& [step, speed] : run.throughput) speeds.push_back(speed);
  std::ranges::sort(speeds);
  return speeds.empty() ? "" : readable_number(speeds[speeds.size() / 2]);
}

std::string resumes_of(const RecordedRun& run) {
  Row steps;
  for (const int64_t step : run.resumed_from) steps.push_back(with_commas(step));
  return join(steps, "; ");
}

std::string best_of(const RecordedRun& run) {
  return run.best_step ? concat(with_commas(*run.best_step), ", by ", run.monitor) : "";
}

// Those of the best validation, or of the last test.
Html score_rows(Runs runs, const std::string& split, const char* prefix) {
  std::map<std::string, Row> rows;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const Record& record : runs[i].history) {
      if (record.split != split || (split == "valid" && record.step != runs[i].best_step)) continue;
      for (const auto& [name, value] : record.scores)
        rows.try_emplace(name, runs.size()).first->second[i] = readable_number(value);
    }
  }
  Html all;
  for (const auto& [name, values] : rows) all += row_of(prefix + name, values);
  return all;
}

}  // namespace

std::string colour_of(size_t run) { return concat("run", run % 8); }

Html results_table(Runs runs) {
  const Html job = row_of("status", each_run(runs, [](const RecordedRun& run) { return run.status; })) +
                   row_of("updates", each_run(runs, updates_of)) + row_of("job", each_run(runs, job_of)) +
                   row_of("samples a second", each_run(runs, median_speed)) +
                   row_of("resumed from update", each_run(runs, resumes_of)) +
                   row_of("best update", each_run(runs, best_of));
  const Html valid = score_rows(runs, "valid", "best validation: ");
  const Html test = score_rows(runs, "test", "test: ");
  if (runs.size() > 1) return table_of(runs, job + valid + test);
  return element("div", {{"class", "beside"}}, table_of(runs, job) + table_of(runs, valid) + table_of(runs, test));
}

std::map<std::string, std::string> scores_over_folds(Runs runs) {
  std::set<std::string> folds;
  std::set<Settings> others;
  std::map<std::string, std::vector<double>> scores;
  for (const RecordedRun& run : runs) {
    Settings settings = run.settings;
    if (!settings.contains("fold") || !folds.insert(settings.at("fold")).second) return {};
    settings["fold"].erase(0, settings["fold"].find('/'));
    for (const char* key : {"output", "threads", "device", "batch-size"}) settings.erase(key);
    others.insert(settings);
    for (const Record& record : run.history) {
      if (record.split != "test" && (record.split != "valid" || record.step != run.best_step)) continue;
      for (const auto& [name, value] : record.scores)
        scores[(record.split == "test" ? "test: " : "best validation: ") + name].push_back(value);
    }
  }
  std::map<std::string, std::string> described;
  for (const auto& [name, values] : scores) {
    if (others.size() > 1 || values.size() < 2 || name.ends_with(" samples") || name.ends_with(" also_in_training"))
      continue;
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    described[name] = concat(readable_number(mean), " ± ", readable_number(std::sqrt(squares / (count - 1))), " over ",
                             counted(std::ssize(values), "fold"));
  }
  return described;
}

Html folds_table(Runs runs) {
  Html rows;
  for (const auto& [name, text] : scores_over_folds(runs)) rows += row_of(name, {text});
  return rows.markup().empty() ? rows : table_of(runs.first(1), rows);
}

Html restarts_table(const RecordedRun& run) {
  if (run.restarts.empty()) return {};
  const Row parts{"noticing", "starting", "loading", "redoing"};
  Html head;
  for (const char* title : {"cause", "nodes", "from update", "updates lost"}) head += element("th", {}, title);
  for (const std::string& part : parts) head += element("th", {}, part);
  Html rows = element("tr", {}, head);
  for (const Restart& each : run.restarts) {
    Row values{with_commas(each.nodes), with_commas(each.step), with_commas(each.updates_lost)};
    for (const std::string& part : parts)
      values.push_back(each.seconds.contains(part) ? readable_duration(each.seconds.at(part)) : "");
    rows += row_of(each.cause, values);
  }
  return element("table", {{"class", "facts"}}, rows);
}

Html settings_table(Runs runs) {
  std::map<std::string, Row> rows;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [name, value] : runs[i].settings)
      rows.try_emplace(name, runs.size()).first->second[i] = join(split(trim(value), '\n'));
  }
  Html differing;
  Html shared;
  for (const auto& [name, values] : rows) {
    if (std::ranges::count(values, values.front()) < std::ssize(values)) {
      differing += row_of(name, values);
    } else {
      shared += element("div", {}, element("dt", {}, name) + element("dd", {}, values.front()));
    }
  }
  Html list = shared.markup().empty() ? Html() : element("dl", {}, shared);
  if (differing.markup().empty()) return list;
  return element("h3", {}, "That differ") + table_of(runs, differing) + element("h3", {}, "The same in all") + list;
}

}  // namespace lockstep::cli
