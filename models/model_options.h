#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lockstep {

/// A built-in model's options, as typed. A model asks for each with its default; one that it never asks for is an
/// error.
class ModelOptions {
 public:
  using Values = std::map<std::string, std::string>;

  explicit ModelOptions(Values given = {}) : given_(std::move(given)) {}

  /// Positive whole numbers; `none` is no numbers.
  std::vector<int64_t> sizes(const std::string& key, const std::string& fallback);
  int64_t size(const std::string& key, int64_t fallback);
  /// From 0 to below 1.
  double fraction(const std::string& key, double fallback);
  /// Not negative.
  double weight(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);

  void refuse_unknown(const std::string& model) const;
  /// All that was asked for, defaults included.
  const Values& resolved() const { return resolved_; }

 private:
  const std::string& take(const std::string& key, const std::string& fallback);
  [[noreturn]] void refuse(const std::string& key, const char* wanted) const;

  Values given_;
  Values resolved_;
};

}  // namespace lockstep
