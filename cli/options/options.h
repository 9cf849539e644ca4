#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::cli {

/// A value that a user gave, and where: "--lr", or "'run.yaml', line 3: lr".
struct Given {
  std::string text;
  std::string place;
};

/// By option name. Only a repeatable option has several values.
using GivenOptions = std::map<std::string, std::vector<Given>>;

/// Hands out the options as values. It notes which were asked for, so that one with no effect can be refused.
class Options {
 public:
  /// What is typed wins over the file.
  Options(GivenOptions typed, GivenOptions from_file);

  bool given(const std::string& name) const { return given_.contains(name); }
  /// Changes an option's default.
  void assume(const std::string& name, const std::string& value) { assumed_[name] = value; }

  /// Replaces what `resolved` has for an option.
  void resolve(const std::string& name, const std::string& value) { resolved_[name] = value; }

  std::string text(const std::string& name);
  std::string path(const std::string& name);
  std::vector<Given> repeated(const std::string& name);
  bool flag(const std::string& name);
  double number(const std::string& name);
  int64_t integer(const std::string& name);
  /// As in 64KB; a KB is 1,024 bytes.
  int64_t bytes(const std::string& name);
  /// In seconds, from 90s, 15min, 2h, 1d or 1:30:00.
  double duration(const std::string& name);

  /// Nothing if it has no value, or the value `absent`.
  std::optional<double> optional_number(const std::string& name, const std::string& absent = "");
  std::optional<int64_t> optional_integer(const std::string& name, const std::string& absent = "");

  template <class Value>
  Value choice(const std::string& name, const std::vector<std::pair<std::string, Value>>& choices) {
    const std::string typed = text(name);
    std::vector<std::string> names;
    for (const auto& [word, value] : choices) {
      if (word == typed) return value;
      names.push_back(word);
    }
    throw InputError(place(name), ": ", unknown_name("value", typed, names));
  }

  /// Replaces a value that is another spelling of `canonical`.
  void respell(const std::string& name, const std::vector<std::string>& spellings, const std::string& canonical);
  std::string place(const std::string& name) const;
  [[noreturn]] void refuse(const std::string& name, const std::string& wanted);

  /// For the library's messages: an option that the YAML file gave is spelt as its key, and any other as a flag.
  OptionSpelling::Spell spelling() const;

  void refuse_unused() const;
  /// All that was asked for and has a value, defaults included. Repeated values each end in a line break.
  const std::map<std::string, std::string>& resolved() const { return resolved_; }

 private:
  GivenOptions given_;
  std::map<std::string, std::string> assumed_;
  std::set<std::string> used_;
  std::map<std::string, std::string> resolved_;
};

std::string as_flag(std::string_view name, std::string_view value);

std::optional<double> parse_duration(const std::string& text);

}  // namespace lockstep::cli
