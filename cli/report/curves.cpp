#include <algorithm>
#include <map>

#include <lockstep/cli/report/chart.h>
#include <lockstep/cli/report/sections.h>

namespace lockstep::cli {
namespace {

// The loss, what else was evaluated, the loss's parts, and last what the optimizer did.
std::vector<std::string> score_names(Runs runs) {
  const std::map<std::string, int> fixed{{"loss", 0}, {"lr", 3}, {"grad_norm", 4}, {"loss_scale", 5}};
  std::map<std::string, int> order;
  for (const RecordedRun& run : runs) {
    for (const Record& record : run.history) {
      for (const auto& [name, value] : record.scores) {
        const int place = record.split == "train" ? 2 : 1;
        int& earliest = order.try_emplace(name, place).first->second;
        earliest = fixed.contains(name) ? fixed.at(name) : std::min(earliest, place);
      }
    }
  }
  order.erase("samples");
  order.erase("also_in_training");
  std::vector<std::string> names;
  for (const auto& [name, place] : order) names.push_back(name);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return order.at(name); });
  return names;
}

std::string title_of(const std::string& score) {
  const std::map<std::string, std::string> titles{
      {"lr", "learning rate"}, {"grad_norm", "gradient norm, before clipping"}, {"loss_scale", "loss scale"}};
  return titles.contains(score) ? titles.at(score) : score;
}

// Colour tells the runs apart, or with only one, its splits.
std::string style_of(Runs runs, size_t run, const std::string& kind) {
  return runs.size() > 1 ? concat(kind, ' ', colour_of(run)) : kind;
}

std::string name_of(Runs runs, size_t run, const std::string& what) {
  return runs.size() > 1 ? concat(runs[run].folder.string(), ": ", what) : what;
}

Chart marked_chart(Runs runs, std::string title) {
  Chart chart{.title = std::move(title)};
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto mark = [&](const char* kind, const char* what, int64_t step) {
      chart.marks.push_back({.name = name_of(runs, i, concat(what, " update ", step)),
                             .style = style_of(runs, i, kind),
                             .step = static_cast<double>(step)});
    };
    for (const int64_t step : runs[i].resumed_from) mark("resumed", "resumed from", step);
    if (const auto& best = runs[i].best_step) mark("best", "best at", *best);
    chart.last_step = std::max(chart.last_step, static_cast<double>(runs[i].steps));
  }
  return chart;
}

Chart score_chart(Runs runs, const std::string& score) {
  Chart chart = marked_chart(runs, title_of(score));
  chart.from_zero = score == "lr";
  for (const std::string split : {"train", "valid", "test"}) {
    for (size_t i = 0; i < runs.size(); ++i) {
      Chart::Series series{
          .name = name_of(runs, i, split), .style = style_of(runs, i, split), .has_dots = split != "train"};
      for (const Record& record : runs[i].history) {
        const auto found = record.scores.find(score);
        if (record.split != split || found == record.scores.end()) continue;
        // A test is logged when the run ends, but it scores the best weights.
        const int64_t step = split == "test" ? runs[i].best_step.value_or(record.step) : record.step;
        series.points.push_back({.step = static_cast<double>(step), .value = found->second});
      }
      if (!series.points.empty()) chart.series.push_back(std::move(series));
    }
  }
  return chart;
}

Chart throughput_chart(Runs runs) {
  Chart chart = marked_chart(runs, "samples a second");
  chart.from_zero = true;
  for (size_t i = 0; i < runs.size(); ++i) {
    Chart::Series series{.name = name_of(runs, i, "throughput"), .style = style_of(runs, i, "train")};
    for (const auto& [step, speed] : runs[i].throughput)
      series.points.push_back({.step = static_cast<double>(step), .value = speed});
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  }
  return chart;
}

Html legend(Runs runs) {
  const Html line = element("path", {{"d", "M1 7H27"}});
  const Html dot = element("circle", {{"cx", "14"}, {"cy", "7"}, {"r", "3"}});
  const Html upright = element("path", {{"d", "M14 0V14"}});
  const auto key = [&](const char* kind, const Html& shape, const char* meaning) {
    const std::string style = concat(kind, runs.size() > 1 ? " any-run" : "");
    return element("li", {},
                   element("svg", {{"viewBox", "0 0 28 14"}}, element("g", {{"class", style}}, shape)) + meaning);
  };
  return element("ul", {{"class", "legend"}},
                 key("train", line, "training") + key("valid", line + dot, "validation") + key("test", dot, "test") +
                     key("best", upright, "best") + key("resumed", upright, "resumed"));
}

}  // namespace

Html curves(Runs runs) {
  Html charts;
  for (const std::string& score : score_names(runs)) charts += draw(score_chart(runs, score));
  if (const Chart speed = throughput_chart(runs); !speed.series.empty()) charts += draw(speed);
  return charts.markup().empty() ? Html() : legend(runs) + element("div", {{"class", "charts"}}, charts);
}

}  // namespace lockstep::cli
