#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/cli/options/options.h>

// The command line.
namespace lockstep::cli {

/// The words after the program's name.
GivenOptions parse_arguments(const std::vector<std::string>& words);

/// The values of a subcommand's own `flags`. Anything else is an InputError that ends in `usage`.
std::map<std::string, std::string> parse_subcommand(const std::vector<std::string>& words,
                                                    const std::vector<const char*>& flags, const std::string& usage);

std::string help_text();

/// The shell command that goes on with a run that was started with `words` and has saved itself in `output`.
std::string resume_command(const std::vector<std::string>& start, const std::vector<std::string>& words,
                           const std::filesystem::path& output);
/// The `start` of such a command for this job: its launcher and its program.
std::vector<std::string> as_launched(const std::string& program, int ranks);

}  // namespace lockstep::cli
