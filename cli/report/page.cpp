#include <lockstep/cli/report/page.h>

namespace lockstep::cli {
namespace {

Html section(const char* id, const char* title, const Html& content) {
  return content.markup().empty() ? Html() : element("section", {{"id", id}}, element("h2", {}, title) + content);
}

Html for_each_run(Runs runs, Html (*part_of)(const RecordedRun&)) {
  Html all;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Html part = part_of(runs[i]);
    if (part.markup().empty()) continue;
    const Html name = element("h3", {}, element("i", {{"class", colour_of(i)}}) + runs[i].folder.string());
    all += element("div", {}, (runs.size() > 1 ? name : Html()) + part);
  }
  return all;
}

}  // namespace

std::string report_page(Runs runs) {
  const std::string title = runs.size() == 1 ? runs.front().folder.string() : counted(std::ssize(runs), "run");
  const Html body = element("h1", {}, title) + section("results", "Results", results_table(runs)) +
                    section("folds", "Over the folds", folds_table(runs)) +
                    section("curves", "Training", curves(runs)) +
                    section("time", "Where the time went", for_each_run(runs, time_by_rank)) +
                    section("restarts", "Restarts", for_each_run(runs, restarts_table)) +
                    section("confusion", "Confusion matrix", for_each_run(runs, confusion_matrix)) +
                    section("settings", "Settings", settings_table(runs));
  return concat(page_start, R"(<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)",
                element("title", {}, concat(title, " - Lockstep")).markup(), "\n<style>\n", style_sheet(),
                "</style></head>\n", element("body", {}, body).markup(), "</html>\n");
}

}  // namespace lockstep::cli
