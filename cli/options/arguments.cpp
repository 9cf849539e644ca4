#include <algorithm>
#include <cstdlib>
#include <sstream>

#include <boost/program_options.hpp>

#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/option_table.h>

namespace lockstep::cli {
namespace {

namespace po = boost::program_options;

po::options_description describe_options() {
  constexpr unsigned width = 110;
  po::options_description all(width);
  for (const OptionGroup& group : option_groups()) {
    po::options_description section(std::string(group.title), width);
    for (const OptionSpec& option : group.options) {
      const std::string name(option.name);
      const std::string help = concat(option.help, option.fallback.empty() ? "" : concat(" (", option.fallback, ")"));
      if (option.value.empty()) {
        section.add_options()(name.c_str(), help.c_str());
      } else {
        section.add_options()(name.c_str(), po::value<std::string>()->value_name(std::string(option.value)),
                              help.c_str());
      }
    }
    all.add(section);
  }
  return all;
}

// With no short options, a negative number is a value. With no guessing, a new flag breaks no script.
std::vector<po::option> tokenise(const std::vector<std::string>& words,
                                 const po::options_description& known = describe_options()) {
  namespace style = po::command_line_style;
  try {
    return po::command_line_parser(words)
        .options(known)
        .style(style::allow_long | style::long_allow_adjacent | style::long_allow_next)
        .allow_unregistered()
        .run()
        .options;
  } catch (const po::error& error) {
    throw InputError(printable(error.what()), ". See --help.");
  }
}

std::string for_shell(const std::string& word) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) return word;
  const bool has_controls = printable(word) != word;
  std::string quoted = has_controls ? "$'" : "'";
  for (const char letter : word) {
    if (letter == '\'') {
      quoted += has_controls ? "\\'" : "'\\''";
    } else {
      quoted += has_controls && letter == '\\' ? "\\\\" : printable({&letter, 1});
    }
  }
  return quoted + '\'';
}

}  // namespace

GivenOptions parse_arguments(const std::vector<std::string>& words) {
  const std::set<std::string> take_files{"train", "valid", "test", "train-labels", "valid-labels", "test-labels"};
  GivenOptions given;
  std::string previous;
  for (const po::option& option : tokenise(words)) {
    // The shell makes several words of a pattern.
    const std::string name = option.string_key.empty() && take_files.contains(previous) ? previous : option.string_key;
    previous = name;
    if (name.empty()) {
      throw InputError("unexpected argument ", quote(option.original_tokens.at(0)),
                       ". Every option starts with --, as in --train FILE; see --help.");
    }
    if (option.unregistered) {
      std::vector<std::string> flags = option_names();
      for (std::string& flag : flags) flag.insert(0, "--");
      throw InputError("unknown flag ", quote(concat("--", name)), ". ", suggestion(concat("--", name), flags),
                       "See --help.");
    }
    const std::string value = option.value.empty() ? "true" : option.value.front();
    if (value.empty() || value.starts_with("--")) throw InputError("--", name, " needs a value. See --help.");
    // A later value overrules an earlier one, but here it would look as if it added to it.
    if (given.contains(name) && (name == "input" || name == "ignore"))
      throw InputError("--", name, " is given twice. Separate the names with commas.");
    given[name].push_back({.text = value, .place = concat("--", name)});
  }
  return given;
}

std::map<std::string, std::string> parse_subcommand(const std::vector<std::string>& words,
                                                    const std::vector<const char*>& flags, const std::string& usage) {
  po::options_description known;
  for (const char* flag : flags) known.add_options()(flag, po::value<std::string>());
  std::map<std::string, std::string> values;
  for (const po::option& option : tokenise(words, known)) {
    if (option.unregistered || option.string_key.empty()) {
      throw InputError("unexpected ", quote(option.original_tokens.at(0)), "; ", usage);
    }
    values[option.string_key] = option.value.at(0);
  }
  return values;
}

std::string help_text() {
  return concat(
      "Usage: mpirun -np N train [options]\n"
      "       mpirun -np N train doctor [options]    check the ranks, the network and the output folder\n"
      "       mpirun -np N train predict RUN FILE... --output FILE.csv|FILE.h5 [options]\n"
      "       train supervise [--hosts FILE] [--min-nodes N] [--ranks-per-node N] -- [options]    outlive lost nodes\n"
      "       train report RUN... [--output FILE.html]    draw live or finished runs on one page\n"
      "       train inspect FILE [options]    show how a data file will be read\n"
      "       train inspect PATH [--export FILE [--part NAME]]    list a checkpoint or weights\n"
      "       train inspect MODEL.pt2 [--ranks N] [options]    list a model, and estimate a rank's memory\n"
      "\nWith no options it trains on the built-in handwritten digits. Defaults are in brackets.\n",
      describe_options());
}

std::vector<std::string> as_launched(const std::string& program, int ranks) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return {"mpirun", "-np", std::to_string(ranks), program};
  if (ranks > 1) return {"srun", "--mpi=pmix", "-n", std::to_string(ranks), program};
  return {program};
}

std::string resume_command(const std::vector<std::string>& start, const std::vector<std::string>& words,
                           const std::filesystem::path& output) {
  std::vector<std::string> command;
  for (const std::string& word : start) command.push_back(for_shell(word));
  bool names_output = false;
  for (const po::option& option : tokenise(words)) {
    if (option.string_key == "resume") continue;
    names_output = names_output || option.string_key == "output";
    for (const std::string& word : option.original_tokens) command.push_back(for_shell(word));
  }
  if (std::ranges::count(tokenise(words), "config", &po::option::string_key) > 0)
    command.insert(command.end(), {"--resume", "auto"});
  if (!names_output) command.insert(command.end(), {"--output", for_shell(output.string())});
  return join(command, " ");
}

}  // namespace lockstep::cli
