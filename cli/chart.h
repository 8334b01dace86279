#pragma once

#include <string>
#include <vector>

namespace oarlock::cli {

/// Text that stays text in HTML.
std::string escaped(const std::string& text);

struct Point {
  double x = 0;
  double y = 0;
};
using Points = std::vector<Point>;

struct Line {
  std::string name;
  Points points;
};

/// A figure with an SVG line chart, or "" if no line has a point.
std::string line_chart(const std::string& title, const std::string& x_label,
                       std::vector<Line> lines);

}  // namespace oarlock::cli
