#include <cmath>
#include <iomanip>

#include <lockstep/cli/report/html.h>
#include <lockstep/runtime/text.h>

namespace lockstep::cli {

Html::Html(const std::string& text) {
  constexpr std::string_view special = "&<>\"'";
  for (const char letter : printable(text)) {
    if (special.find(letter) == std::string_view::npos) {
      markup_ += letter;
    } else {
      markup_ += concat("&#", static_cast<int>(letter), ';');
    }
  }
}

Html element(const char* name, const Html::Attributes& attributes, const Html& content) {
  Html whole;
  whole.markup_ = concat('<', name);
  for (const auto& [key, value] : attributes) whole.markup_ += concat(' ', key, "=\"", Html(value).markup_, '"');
  whole.markup_ += concat('>', content.markup_, "</", name, '>');
  return whole;
}

std::string readable_number(double value) {
  if (!std::isfinite(value)) return "–";
  if (std::abs(value) < 1e3 || std::abs(value) >= 1e9) return concat(std::setprecision(4), value);
  return with_commas(std::llround(value));
}

}  // namespace lockstep::cli
