#pragma once

#include <string>

#include <lockstep/cli/options.h>

namespace lockstep::cli {

/// The options in a YAML file.
GivenOptions read_config_file(const std::string& path);

}  // namespace lockstep::cli
