#include <algorithm>
#include <array>
#include <iomanip>

#include <lockstep/cli/report/sections.h>

namespace lockstep::cli {
namespace {

constexpr std::array phases{"data", "forward", "backward", "optimizer", "waiting"};

double time_in(const RecordedRun::Rank& rank, const char* phase) {
  const auto found = rank.milliseconds.find(concat(phase, "_ms"));
  return found == rank.milliseconds.end() ? 0 : found->second;
}

double total_of(const RecordedRun::Rank& rank) {
  double total = 0;
  for (const char* phase : phases) total += time_in(rank, phase);
  return total;
}

}  // namespace

Html time_by_rank(const RecordedRun& run) {
  double longest = 0;
  for (const RecordedRun::Rank& rank : run.ranks) longest = std::max(longest, total_of(rank));
  if (longest == 0) return {};

  Html head = element("th", {}, "rank") + element("th", {}, "host") + element("td", {});
  for (const char* phase : phases) head += element("th", {}, element("i", {{"class", phase}}) + phase);
  Html rows = element("tr", {}, head);
  for (size_t number = 0; number < run.ranks.size(); ++number) {
    const RecordedRun::Rank& rank = run.ranks[number];
    Html bar;
    Html figures;
    for (const char* phase : phases) {
      const double time = time_in(rank, phase);
      bar += element("i", {{"class", phase}, {"style", concat("width:", 100 * time / longest, '%')}});
      figures += element("td", {}, concat(std::fixed, std::setprecision(longest < 100 ? 2 : 0), time));
    }
    rows += element("tr", {},
                    element("td", {}, std::to_string(number)) + element("td", {}, rank.host) +
                        element("td", {{"class", "bar"}}, element("div", {}, bar)) + figures);
  }
  return element("p", {},
                 "Milliseconds of an update, as medians since the last start. Waiting is all time in collectives.") +
         element("div", {{"class", "scrolls"}}, element("table", {{"class", "ranks"}}, rows));
}

}  // namespace lockstep::cli
