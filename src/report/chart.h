#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/html.h"

namespace oarlock::report {

struct Point {
  double x = 0;
  double y = 0;
};
using Points = std::vector<Point>;

struct Line {
  std::string name;
  Points points;
  /// If it has many points, it is drawn faintly under its moving average.
  bool noisy = false;
};

/// A figure with an SVG line chart, or nothing if no line has a point. `mark` is an x to point out.
Html line_chart(const std::string& title, const std::string& x_label, std::vector<Line> lines,
                std::optional<double> mark = {});
/// The same with a dot for each point, around a line at zero.
Html scatter_chart(const std::string& title, const std::string& x_label, Points points);

}  // namespace oarlock::report
