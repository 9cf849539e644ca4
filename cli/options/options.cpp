#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include <lockstep/cli/options/option_table.h>
#include <lockstep/cli/options/options.h>

namespace lockstep::cli {
namespace {

std::optional<double> parse_with_unit(const std::string& text, const std::map<std::string, double>& units) {
  const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> count = parse_number(text.substr(0, end));
  const auto unit = units.find(lowercase(trim(text.substr(end))));
  if (!count || unit == units.end()) return std::nullopt;
  return *count * unit->second;
}

const OptionSpec& spec_of(const std::string& name) {
  const OptionSpec* spec = find_option(name);
  if (spec == nullptr) throw Error("the option table lacks ", name);
  return *spec;
}

}  // namespace

std::optional<double> parse_duration(const std::string& text) {
  if (const std::vector<std::string> clock = split(text, ':'); clock.size() == 3) {
    double seconds = 0;
    for (const std::string& part : clock) seconds = (60 * seconds) + parse_with_unit(part, {{"", 1}}).value_or(NAN);
    return std::isnan(seconds) ? std::nullopt : std::optional(seconds);
  }
  return parse_with_unit(text, {{"ms", 1e-3}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
}

Options::Options(GivenOptions typed, GivenOptions from_file) : given_(std::move(typed)) {
  // These say one thing in two ways, so typing either overrules both in the file.
  constexpr std::array<std::array<const char*, 2>, 4> rivals{{{"accumulate", "global-batch"},
                                                              {"epochs", "max-steps"},
                                                              {"valid", "valid-fraction"},
                                                              {"test", "test-fraction"}}};
  for (const auto& [one, other] : rivals) {
    if (given(one)) from_file.erase(other);
    if (given(other)) from_file.erase(one);
  }
  // Model options are overruled key by key, and the later wins.
  if (given("model-option")) {
    const std::vector<Given>& earlier = from_file["model-option"];
    given_["model-option"].insert(given_["model-option"].begin(), earlier.begin(), earlier.end());
  }
  given_.merge(from_file);
}

std::string as_flag(std::string_view name, std::string_view value) {
  return concat("--", name, value.empty() ? "" : " ", value);
}

OptionSpelling::Spell Options::spelling() const {
  std::set<std::string, std::less<>> keys;
  for (const auto& [name, values] : given_) {
    if (!values.empty() && !values.back().place.starts_with("--")) keys.insert(name);
  }
  return [keys](std::string_view name, std::string_view value) {
    return keys.contains(name) ? concat('\'', name, ':', value.empty() ? "" : " ", value, '\'') : as_flag(name, value);
  };
}

std::string Options::text(const std::string& name) {
  used_.insert(name);
  std::string value(assumed_.contains(name) ? assumed_.at(name) : spec_of(name).fallback);
  if (given(name)) value = given_.at(name).back().text;
  if (!value.empty()) resolved_[name] = value;
  return value;
}

std::string Options::path(const std::string& name) {
  std::string value = text(name);
  if (!value.empty()) resolved_[name] = std::filesystem::absolute(value).string();
  return value;
}

std::vector<Given> Options::repeated(const std::string& name) {
  used_.insert(name);
  if (!given(name)) return {};
  resolved_[name].clear();
  for (const Given& each : given_.at(name)) resolved_[name] += each.text + '\n';
  return given_.at(name);
}

bool Options::flag(const std::string& name) {
  const std::string value = text(name);
  const std::optional<bool> on = value.empty() ? false : parse_boolean(value);
  if (!on) refuse(name, "true or false");
  resolved_[name] = *on ? "true" : "false";
  return *on;
}

double Options::number(const std::string& name) {
  const std::optional<double> value = parse_number(text(name));
  if (!value || !std::isfinite(*value)) refuse(name, "a number, as in 0.001 or 1e-3");
  return *value;
}

int64_t Options::integer(const std::string& name) {
  if (const auto exact = parse_integer(text(name))) return *exact;
  const double value = parse_number(text(name)).value_or(NAN);
  if (value != std::floor(value) || std::abs(value) >= 1e15) refuse(name, "a whole number");
  return static_cast<int64_t>(value);
}

int64_t Options::bytes(const std::string& name) {
  std::map<std::string, double> units{{"", 1}, {"b", 1}};
  double size = 1;
  for (const char prefix : std::string_view("kmgt")) {
    size *= 1024;
    for (const char* suffix : {"", "b", "ib"}) units[concat(prefix, suffix)] = size;
  }
  const double value = parse_with_unit(text(name), units).value_or(0);
  if (value < 1 || value > 1e18) refuse(name, "a size, as in 64KB or 2GB");
  return static_cast<int64_t>(value);
}

double Options::duration(const std::string& name) {
  const double seconds = parse_duration(text(name)).value_or(0);
  if (seconds <= 0) refuse(name, "a time with its unit, as in 90s, 15min, 2h or 1:30:00");
  return seconds;
}

std::optional<double> Options::optional_number(const std::string& name, const std::string& absent) {
  return text(name).empty() || text(name) == absent ? std::nullopt : std::optional(number(name));
}

std::optional<int64_t> Options::optional_integer(const std::string& name, const std::string& absent) {
  return text(name).empty() || text(name) == absent ? std::nullopt : std::optional(integer(name));
}

void Options::respell(const std::string& name, const std::vector<std::string>& spellings,
                      const std::string& canonical) {
  if (!given(name)) return;
  std::string& value = given_.at(name).back().text;
  if (std::ranges::count(spellings, lowercase(value)) > 0) value = canonical;
}

std::string Options::place(const std::string& name) const {
  return given(name) ? given_.at(name).back().place : concat("--", name);
}

void Options::refuse(const std::string& name, const std::string& wanted) {
  throw InputError(place(name), " must be ", wanted, ", but is ", quote(text(name)), ".");
}

void Options::refuse_unused() const {
  for (const auto& [name, values] : given_) {
    const OptionSpec& spec = spec_of(name);
    const std::string& value = values.back().text;
    const bool is_default = spec.value.empty() ? parse_boolean(value) == false : value == spec.fallback;
    const bool asks_for_nothing = (name == "eval-every" && value == "never") || (name == "metrics" && value == "none");
    if (used_.contains(name) || is_default || asks_for_nothing) continue;
    throw InputError(place(name), " has no effect without ", spec.needs, ". Add that, or drop it.");
  }
}

}  // namespace lockstep::cli
