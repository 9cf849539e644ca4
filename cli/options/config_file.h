#pragma once

#include <string>

#include <lockstep/cli/options/options.h>

namespace lockstep::cli {

/// The options in a YAML file.
GivenOptions read_config_file(const std::string& path);

/// The typed flags, over those of the file that --config names.
Options read_options(const std::vector<std::string>& words);

}  // namespace lockstep::cli
