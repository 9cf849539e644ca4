#include <algorithm>
#include <cmath>
#include <iomanip>
#include <span>

#include <lockstep/cli/report/chart.h>
#include <lockstep/runtime/text.h>

namespace lockstep::cli {
namespace {

// The plot's edges within a picture of 400 by 250.
constexpr double left = 62;
constexpr double right = 380;
constexpr double top = 10;
constexpr double bottom = 212;

std::string place(double coordinate) { return concat(std::fixed, std::setprecision(1), coordinate); }

// 1, 2 or 5 times a power of ten, that cuts `span` into at most five parts.
double round_step(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {1, 2, 5}) {
    if (5 * factor * power >= span) return factor * power;
  }
  return 10 * power;
}

class ValueAxis {
 public:
  explicit ValueAxis(const Chart& chart) {
    double least = chart.from_zero ? 0 : INFINITY;
    double most = -least;
    for (const Chart::Series& series : chart.series) {
      for (const auto& [step, value] : series.points) {
        if (!can_show(value)) continue;
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
    if (least > most) least = most = 0;
    logarithmic_ = least > 0 && most > 100 * least;
    least = scaled(least);
    most = scaled(most);
    // Labels have four digits, so ticks must not be closer than that.
    const double span = std::max({most - least, 5e-3 * std::abs(most), 1e-300});
    step_ = logarithmic_ ? std::ceil(span / 5) : round_step(least == 0 && most == 0 ? 1 : span);
    first_ = std::floor(least / step_);
    parts_ = std::max(1, static_cast<int>(std::ceil(most / step_) - first_));
  }

  static bool can_show(double value) { return std::abs(value) < 1e300; }
  bool is_logarithmic() const { return logarithmic_; }
  double y(double value) const { return bottom - ((bottom - top) * ((scaled(value) / step_) - first_) / parts_); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int tick = 0; tick <= parts_; ++tick) {
      const double position = (first_ + tick) * step_;
      values.push_back(logarithmic_ ? std::pow(10, position) : position);
    }
    return values;
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  bool logarithmic_ = false;
  double step_ = 1;
  double first_ = 0;  // In steps.
  int parts_ = 1;
};

class Plot {
 public:
  explicit Plot(const Chart& chart) : last_step_(std::max(chart.last_step, 1.0)), axis_(chart) {}

  bool is_logarithmic() const { return axis_.is_logarithmic(); }

  Html frame() const {
    Html parts = label((left + right) / 2, bottom + 34, "middle", "update");
    for (const double value : axis_.ticks()) {
      parts += element("path", {{"class", "grid"}, {"d", concat('M', left, ' ', place(axis_.y(value)), 'H', right)}});
      parts += label(left - 6, axis_.y(value) + 4, "end", readable_number(value));
    }
    const double step = std::max(1.0, round_step(last_step_));
    for (int tick = 0; tick * step <= last_step_; ++tick)
      parts += label(x(tick * step), bottom + 17, "middle", readable_number(tick * step));
    return parts;
  }

  Html mark(const Chart::Mark& mark) const {
    return element("path", {{"class", mark.style}, {"d", concat('M', place(x(mark.step)), ' ', top, 'V', bottom)}},
                   element("title", {}, mark.name));
  }

  Html series(const Chart::Series& series) const {
    constexpr size_t most_dots = 60;
    const std::vector<Chart::Point> points = thinned(series.points);
    const auto shows = [&](size_t i) { return i < points.size() && ValueAxis::can_show(points[i].value); };
    std::string path;
    Html dots;
    for (size_t i = 0; i < points.size(); ++i) {
      if (!shows(i)) continue;
      const auto [step, value] = points[i];
      const bool goes_on = i > 0 && shows(i - 1);
      path += concat(goes_on ? 'L' : 'M', place(x(step)), ' ', place(axis_.y(value)));
      if ((series.has_dots && points.size() <= most_dots) || (!goes_on && !shows(i + 1))) {
        dots += element("circle", {{"cx", place(x(step))}, {"cy", place(axis_.y(value))}, {"r", "3"}},
                        element("title", {}, concat(series.name, ", update ", readable_number(step), ": ", value)));
      }
    }
    return element("g", {{"class", series.style}},
                   element("path", {{"d", path}}, element("title", {}, series.name)) + dots);
  }

 private:
  double x(double step) const { return left + ((right - left) * step / last_step_); }

  static Html label(double x, double y, const char* anchor, const std::string& text) {
    return element("text", {{"x", place(x)}, {"y", place(y)}, {"text-anchor", anchor}}, text);
  }

  // Keeps the least and the greatest of each column of the picture, so that a spike stays in sight.
  std::vector<Chart::Point> thinned(std::span<const Chart::Point> points) const {
    const auto column = [&](const Chart::Point& point) { return std::floor(x(point.step)); };
    const auto below = [](const Chart::Point& one, const Chart::Point& other) {
      return ValueAxis::can_show(one.value) && (!ValueAxis::can_show(other.value) || one.value < other.value);
    };
    const auto above = [&](const Chart::Point& one, const Chart::Point& other) {
      return below({.value = -one.value}, {.value = -other.value});
    };
    std::vector<Chart::Point> kept;
    for (auto first = points.begin(); first != points.end();) {
      const auto end =
          std::find_if(first, points.end(), [&](const auto& each) { return column(each) != column(*first); });
      const auto [earlier, later] =
          std::minmax({std::min_element(first, end, below), std::min_element(first, end, above)});
      kept.push_back(*earlier);
      if (later != earlier) kept.push_back(*later);
      first = end;
    }
    return kept;
  }

  double last_step_;
  ValueAxis axis_;
};

}  // namespace

Html draw(const Chart& chart) {
  const Plot plot(chart);
  Html picture = plot.frame();
  for (const Chart::Mark& mark : chart.marks) picture += plot.mark(mark);
  int64_t gaps = 0;
  for (const Chart::Series& series : chart.series) {
    picture += plot.series(series);
    gaps += std::ranges::count_if(series.points, [](const auto& point) { return !ValueAxis::can_show(point.value); });
  }
  Html caption = chart.title;
  if (plot.is_logarithmic()) caption += element("small", {}, " logarithmic");
  if (gaps > 0) caption += element("small", {}, concat(' ', counted(gaps, "value"), " not finite"));
  return element(
      "figure", {},
      element("figcaption", {}, caption) +
          element("svg", {{"viewBox", "0 0 400 250"}, {"role", "img"}, {"aria-label", chart.title}}, picture));
}

}  // namespace lockstep::cli
