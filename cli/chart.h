#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report.h"

namespace oarlock::cli {

/// Text that stays text in HTML.
std::string escaped(std::string_view text);

struct Line {
  std::string name;
  Curves::Points points;
};

/// A figure with an SVG line chart, or "" if no line has a point.
std::string line_chart(const std::string& title, const std::string& x_label,
                       std::vector<Line> lines);

}  // namespace oarlock::cli
