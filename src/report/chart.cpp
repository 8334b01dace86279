#include "report/chart.h"

#include <algorithm>
#include <cmath>

namespace oarlock::report {
namespace {

constexpr double kLeft = 58;
constexpr double kRight = 508;
constexpr double kTop = 10;
constexpr double kBottom = 220;
constexpr std::size_t kMostPoints = 450;
constexpr std::size_t kMostMarkers = 40;

/// Averages neighbouring points, so that about one is left for each pixel.
Points thinned(const Points& points) {
  const std::size_t count = std::min(points.size(), kMostPoints);
  Points result(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * points.size() / count;
    const std::size_t end = (i + 1) * points.size() / count;
    for (std::size_t j = first; j < end; ++j) {
      result[i].x += points[j].x / static_cast<double>(end - first);
      result[i].y += points[j].y / static_cast<double>(end - first);
    }
  }
  return result;
}

/// Averages each point with its neighbours, over a twentieth of the line. The window stays centred,
/// so it narrows toward the start, where a loss falls fastest.
Points smoothed(const Points& points) {
  const std::size_t reach = points.size() / 40 + 1;
  Points result = points;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const std::size_t first = i - std::min(i, reach);
    const std::size_t end = std::min(points.size(), i + (i - first) + 1);
    double sum = 0;
    for (std::size_t j = first; j < end; ++j) sum += points[j].y;
    result[i].y = sum / static_cast<double>(end - first);
  }
  return result;
}

/// An axis that includes `anchor`, and begins and ends at round numbers.
class Axis {
 public:
  Axis(const std::vector<Line>& lines, double Point::* value, double least_step,
       double anchor = 0) {
    double low = anchor;
    double high = anchor;
    for (const Line& line : lines) {
      for (const Point& point : line.points) {
        low = std::min(low, point.*value);
        high = std::max(high, point.*value);
      }
    }
    const double rough = std::max(high > low ? (high - low) / 5 : 1, least_step);
    step_ = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {2.0, 2.5, 2.0}) step_ *= step_ < rough ? factor : 1;
    low_ = std::floor(low / step_) * step_;
    steps_ = std::max(1, static_cast<int>(std::ceil((high - low_) / step_ - 1e-9)));
  }

  int steps() const { return steps_; }
  double tick(int index) const { return low_ + index * step_; }
  double place(double value, double from, double to) const {
    return from + (to - from) * (value - low_) / (steps_ * step_);
  }

 private:
  double low_;
  double step_;
  int steps_;
};

Html grid(const Axis& x, const Axis& y) {
  Html svg;
  for (int i = 0; i <= y.steps(); ++i) {
    svg += html(
        R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        kLeft, kRight, y.place(y.tick(i), kBottom, kTop), kLeft - 6, y.tick(i));
  }
  for (int i = 0; i <= x.steps(); ++i) {
    svg += html(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:g}</text>)",
                x.place(x.tick(i), kLeft, kRight), kBottom + 16, x.tick(i));
  }
  return svg;
}

Html drawn(const Line& line, std::size_t index, const Axis& x, const Axis& y) {
  Html points;
  Html markers;
  for (const Point& point : line.points) {
    const double left = x.place(point.x, kLeft, kRight);
    const double top = y.place(point.y, kBottom, kTop);
    points += html("{:.1f},{:.1f} ", left, top);
    if (line.points.size() > kMostMarkers) continue;
    markers += html(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{:.4g}</title></circle>)", left,
                    top, point.y);
  }
  return html(R"(<g class="line{}"><polyline points="{}"/>{}</g>)", index, points, markers);
}

Html figure(const std::string& title, const Html& legend, const std::string& x_label,
            const Html& svg) {
  return html(
      R"(<figure><figcaption>{0}{1}</figcaption><svg viewBox="0 0 530 256" role="img" aria-label="{0}">{2})"
      R"(<text x="{3}" y="253" text-anchor="middle">{4}</text></svg></figure>)",
      title, legend, svg, (kLeft + kRight) / 2, x_label);
}

bool is_undrawable(const Point& point) {
  return !std::isfinite(point.x) || !std::isfinite(point.y);
}

}  // namespace

Html line_chart(const std::string& title, const std::string& x_label, std::vector<Line> lines,
                std::optional<double> mark) {
  for (Line& line : lines) {
    std::erase_if(line.points, is_undrawable);
    line.points = thinned(line.points);
  }
  std::erase_if(lines, [](const Line& line) { return line.points.empty(); });
  if (lines.empty()) return {};
  const Axis x(lines, &Point::x, 1);
  const Axis y(lines, &Point::y, 0);
  Html legend;
  Html svg = grid(x, y);
  if (mark) {
    svg += html(R"(<path class="mark" d="M{:.1f} {}V{}"/>)", x.place(*mark, kLeft, kRight), kTop,
                kBottom);
  }
  for (std::size_t i = 0; i < lines.size(); ++i) {
    Line& line = lines[i];
    if (line.noisy && line.points.size() > kMostMarkers) {
      svg += html(R"(<g class="faint">{}</g>)", drawn(line, i, x, y));
      line.points = smoothed(line.points);
    }
    svg += drawn(line, i, x, y);
    if (lines.size() > 1) legend += html(R"( <span class="line{}">● {}</span>)", i, line.name);
  }
  return figure(title, legend, x_label, svg);
}

Html scatter_chart(const std::string& title, const std::string& x_label, Points points) {
  std::erase_if(points, is_undrawable);
  if (points.empty()) return {};
  const Axis x({{"", points}}, &Point::x, 0, points.front().x);
  const Axis y({{"", points}}, &Point::y, 0);
  Html dots;
  for (const Point& point : points) {
    dots += html(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x.place(point.x, kLeft, kRight),
                 y.place(point.y, kBottom, kTop));
  }
  return figure(title, {}, x_label,
                html(R"({}<path class="mark" d="M{} {:.1f}H{}"/><g class="line0 dots">{}</g>)",
                     grid(x, y), kLeft, y.place(0, kBottom, kTop), kRight, dots));
}

}  // namespace oarlock::report
