#include <lockstep/cli/arguments.h>
#include <lockstep/cli/config_file.h>
#include <lockstep/cli/train.h>
#include <lockstep/runtime/world.h>

int main(int argc, char** argv) {
  using namespace lockstep;
  return run([&] {
    const std::vector<std::string> words(argv + 1, argv + argc);
    cli::GivenOptions typed = cli::parse_arguments(words);
    if (typed.contains("help") || typed.contains("version")) {
      World({.device = DeviceChoice::cpu})
          .print(typed.contains("help") ? cli::help_text() : "Lockstep " LOCKSTEP_VERSION);
      return exit_code::finished;
    }
    const auto config = typed.extract("config");
    if (config && config.mapped().size() > 1)
      throw InputError("--config is given twice. Put all the keys in one file.");
    cli::GivenOptions from_file = config ? cli::read_config_file(config.mapped().front().text) : cli::GivenOptions();
    cli::train({std::move(typed), std::move(from_file)}, argv[0], words);
    return exit_code::finished;
  });
}
