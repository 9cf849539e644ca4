#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::cli {

/// A piece of a page. A string becomes one only by being escaped, so users' text cannot turn into markup.
class Html {
 public:
  using Attributes = std::vector<std::pair<const char*, std::string>>;

  Html() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// An element of HTML or SVG that has an end tag.
  friend Html element(const char* name, const Attributes& attributes, const Html& content);

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) { return std::move(first += second); }

  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

Html element(const char* name, const Html::Attributes& attributes, const Html& content = {});

/// Four significant digits, or all before the point, in groups of three; a dash for what is not finite.
std::string readable_number(double value);

}  // namespace lockstep::cli
