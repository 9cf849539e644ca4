#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/cli/options.h>

// The command line.
namespace lockstep::cli {

/// The words after the program's name.
GivenOptions parse_arguments(const std::vector<std::string>& words);

std::string help_text();

/// The shell command that goes on with a run that was started with `words` and has saved itself in `output`.
std::string resume_command(const std::string& program, const std::vector<std::string>& words, int ranks,
                           const std::filesystem::path& output);

}  // namespace lockstep::cli
