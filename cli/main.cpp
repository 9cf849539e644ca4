#include <lockstep/cli/commands/doctor.h>
#include <lockstep/cli/commands/inspect.h>
#include <lockstep/cli/commands/predict.h>
#include <lockstep/cli/commands/report.h>
#include <lockstep/cli/commands/supervise.h>
#include <lockstep/cli/commands/train.h>
#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/config_file.h>
#include <lockstep/io/inspection.h>
#include <lockstep/runtime/signals.h>
#include <lockstep/runtime/supervision.h>
#include <lockstep/runtime/world.h>

namespace {

using namespace lockstep;

int dispatch(const std::string& program, const std::vector<std::string>& words) {
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  const std::string first = words.empty() ? "" : words.front();
  const bool explains = has("--help") || has("-h") || has("--version");
  if ((explains || first == "inspect" || first == "report") && !go_on_alone()) return exit_code::finished;
  if (explains) {
    World({.device = DeviceChoice::cpu}).print(has("--version") ? library_versions() : cli::help_text());
  } else if (first == "inspect") {
    cli::inspect({words.begin() + 1, words.end()});
  } else if (first == "predict") {
    cli::predict({words.begin() + 1, words.end()});
  } else if (first == "report") {
    cli::report({words.begin() + 1, words.end()});
  } else if (first == "supervise") {
    return cli::supervise({words.begin() + 1, words.end()});
  } else if (first == "doctor") {
    cli::doctor(cli::read_options({words.begin() + 1, words.end()}));
  } else {
    // From the start, so that an early signal is kept until there is something to save; and to the very end.
    static const LeaveOnSignal leave_on_signal;
    lockstep::detail::start_heartbeats();
    cli::train(cli::read_options(words), program, words);
  }
  return exit_code::finished;
}

}  // namespace

int main(int argc, char** argv) {
  const OptionSpelling flags(cli::as_flag);
  return run([&] { return dispatch(argv[0], {argv + 1, argv + argc}); });
}
