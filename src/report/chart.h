#pragma once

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
};

/// A figure with an SVG line chart, or nothing if no line has a point.
Html line_chart(const std::string& title, const std::string& x_label, std::vector<Line> lines);

}  // namespace oarlock::report
