#include <cmath>

#include <lockstep/models/model_options.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {

const std::string& ModelOptions::take(const std::string& key, const std::string& fallback) {
  const auto found = given_.find(key);
  return resolved_[key] = found != given_.end() ? found->second : fallback;
}

void ModelOptions::refuse(const std::string& key, const char* wanted) const {
  throw InputError(option("model-option"), " ", key, " must be ", wanted, ", but is ", quote(resolved_.at(key)), ".");
}

std::vector<int64_t> ModelOptions::sizes(const std::string& key, const std::string& fallback) {
  constexpr int64_t largest = int64_t{1} << 24;
  const std::string& text = take(key, fallback);
  std::vector<int64_t> values;
  for (const std::string& part : split(text == "none" ? "" : text)) {
    values.push_back(parse_integer(part).value_or(0));
    if (values.back() < 1 || values.back() > largest) refuse(key, "whole numbers from 1 to 16777216");
  }
  resolved_[key] = values.empty() ? "none" : join(values, ",");
  return values;
}

int64_t ModelOptions::size(const std::string& key, int64_t fallback) {
  const std::vector<int64_t> values = sizes(key, std::to_string(fallback));
  if (values.size() != 1) refuse(key, "one whole number");
  return values.front();
}

double ModelOptions::fraction(const std::string& key, double fallback) {
  const double value = parse_number(take(key, concat(fallback))).value_or(-1);
  if (!std::isfinite(value) || value < 0 || value >= 1) refuse(key, "from 0 to below 1");
  return value;
}

double ModelOptions::weight(const std::string& key, double fallback) {
  const double value = parse_number(take(key, concat(fallback))).value_or(-1);
  if (!std::isfinite(value) || value < 0) refuse(key, "a number, 0 or more");
  return value;
}

bool ModelOptions::flag(const std::string& key, bool fallback) {
  const std::optional<bool> value = parse_boolean(take(key, fallback ? "true" : "false"));
  if (!value) refuse(key, "true or false");
  resolved_[key] = *value ? "true" : "false";
  return *value;
}

void ModelOptions::refuse_unknown(const std::string& model) const {
  std::vector<std::string> known;
  known.reserve(resolved_.size());
  for (const auto& [key, value] : resolved_) known.push_back(key);
  for (const auto& [key, value] : given_) {
    if (!resolved_.contains(key))
      throw InputError(option("model-option"), ": ", unknown_name(concat("option of ", model), key, known));
  }
}

}  // namespace lockstep
