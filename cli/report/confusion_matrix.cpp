#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include <lockstep/cli/report/sections.h>

namespace lockstep::cli {
namespace {

// The root lets rare mistakes show beside the diagonal.
Html cell(int64_t count, int64_t of_label) {
  if (count == 0) return element("td", {});
  const double depth = std::sqrt(static_cast<double>(count) / static_cast<double>(of_label));
  return element("td",
                 {{"class", depth > 0.7 ? "dark" : ""}, {"style", concat("background:rgba(31,95,168,", depth, ')')}},
                 with_commas(count));
}

}  // namespace

Html confusion_matrix(const RecordedRun& run) {
  if (!run.confusion) return {};
  const auto& [split, classes, counts] = *run.confusion;
  const bool upright = std::ranges::any_of(classes, [](const std::string& name) { return name.size() > 4; });
  Html head = element("td", {});
  for (const std::string& name : classes)
    head += element("th", {{"scope", "col"}}, element("span", {{"class", upright ? "upright" : ""}}, name));
  Html rows = element("tr", {}, head + element("th", {}, "recall"));
  for (size_t label = 0; label < classes.size(); ++label) {
    const int64_t total = std::accumulate(counts[label].begin(), counts[label].end(), int64_t{0});
    Html cells = element("th", {{"scope", "row"}}, classes[label]);
    for (const int64_t count : counts[label]) cells += cell(count, total);
    const double recall = static_cast<double>(counts[label][label]) / static_cast<double>(std::max<int64_t>(total, 1));
    cells += element("td", {}, total == 0 ? "" : concat(std::fixed, std::setprecision(1), 100 * recall, '%'));
    rows += element("tr", {}, cells);
  }
  const char* data = split == "test" ? "test" : "validation";
  return element("p", {}, concat("On the ", data, " data. A row is a label, and a column the prediction.")) +
         element("table", {{"class", "confusion"}}, rows);
}

}  // namespace lockstep::cli
