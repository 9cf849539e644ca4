#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::cli {

/// A flag of `train`, which is also a key of its YAML file.
struct OptionSpec {
  std::string_view name;
  /// As --help shows it. A switch has none.
  std::string_view value;
  std::string_view fallback;
  std::string_view help;
  /// For an option that only acts together with another.
  std::string_view needs;
  bool repeatable = false;
};

struct OptionGroup {
  std::string_view title;
  std::vector<OptionSpec> options;
};

const std::vector<OptionGroup>& option_groups();
/// Null if there is no such option.
const OptionSpec* find_option(std::string_view name);
std::vector<std::string> option_names();

}  // namespace lockstep::cli
