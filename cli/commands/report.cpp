#include <algorithm>
#include <fstream>

#include <lockstep/cli/commands/report.h>
#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/report/page.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/files.h>

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

void protect_other_files(const fs::path& page) {
  if (!fs::exists(page)) return;
  std::string start(page_start.size(), '\0');
  std::ifstream(page, std::ios::binary).read(start.data(), std::ssize(start));
  if (start != page_start)
    throw InputError(quote(page.string()), " exists and is no report. Name another file with --output.");
}

void write_report(std::span<const std::string> folders, const fs::path& page) {
  std::vector<RecordedRun> runs;
  for (const std::string& folder : folders) runs.push_back(read_run(folder));
  protect_other_files(page);
  const std::string text = report_page(runs);
  try {
    write_text_file(page, text);
  } catch (const std::runtime_error& error) {
    throw InputError(error.what(), ". Name another file with --output.");
  }
  for (const auto& [name, spread] : scores_over_folds(runs)) log(Level::info, concat(printable(name), ' ', spread));
}

}  // namespace

void report(const std::vector<std::string>& words) {
  constexpr const char* usage = "usage: train report RUN... [--output FILE.html]";
  const auto first_flag = std::ranges::find_if(words, [](const std::string& word) { return word.starts_with("--"); });
  const std::span folders(words.begin(), first_flag);
  if (folders.empty()) throw InputError(usage);
  const auto flags = parse_subcommand({first_flag, words.end()}, {"output"}, usage);
  const fs::path usual = folders.size() == 1 ? fs::path(folders.front()) / "report.html" : "report.html";
  const fs::path page = flags.contains("output") ? fs::path(flags.at("output")) : usual;

  World world({.device = DeviceChoice::cpu});
  const SlowPhase phase("writing the report");
  on_main(world, [&] { write_report(folders, page); });
  world.print("Wrote ", printable(page.string()));
}

}  // namespace lockstep::cli
