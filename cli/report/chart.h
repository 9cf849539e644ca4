#pragma once

#include <string>
#include <vector>

#include <lockstep/cli/report/html.h>

namespace lockstep::cli {

/// Values against updates. A style is one or more classes of style.css.
struct Chart {
  struct Point {
    double step = 0;
    double value = 0;
  };

  /// In the order of their steps. A value that is not finite leaves a gap.
  struct Series {
    std::string name;
    std::string style;
    std::vector<Point> points;
    bool has_dots = false;
  };

  /// An upright line at an update.
  struct Mark {
    std::string name;
    std::string style;
    double step = 0;
  };

  std::string title;
  double last_step = 1;
  std::vector<Series> series;
  std::vector<Mark> marks;
  /// Otherwise the axis spans the values, and is logarithmic if they differ a hundredfold.
  bool from_zero = false;
};

/// A figure with its caption, of a size that does not grow with the number of points.
Html draw(const Chart& chart);

}  // namespace lockstep::cli
