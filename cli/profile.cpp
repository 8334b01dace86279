#include "profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "console.h"

namespace oarlock::cli {
namespace {

double gflops(double flops, double seconds) { return seconds > 0 ? flops / seconds / 1e9 : 0; }

struct Row {
  std::string name;
  std::string note;
  double seconds = 0;
  double flops = 0;
  int count = 0;
};

std::string table_of(const char* title, const std::vector<Row>& rows) {
  double total = 0;
  std::size_t width = 0;
  for (const Row& row : rows) {
    total += row.seconds;
    width = std::max(width, row.name.size());
  }
  std::string text = fmt::format("\n{:>9} {:>6} {:>8}  {}\n", "ms", "share", "GFLOP/s", title);
  for (const Row& row : rows) {
    const double speed = gflops(row.flops, row.seconds);
    text += fmt::format("{:9.3f} {:5.1f}% {:>8}  {:{}}  {}\n", row.seconds * 1e3,
                        100 * row.seconds / total, speed > 0 ? fmt::format("{:.1f}", speed) : "",
                        row.name, width, printable(row.note));
  }
  return text;
}

}  // namespace

std::string profile_tables(const std::vector<KernelReport>& kernels,
                           const std::vector<double>& seconds) {
  std::vector<Row> in_order;
  std::vector<Row> by_kind;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const std::string name = kernels[i].name + (kernels[i].fallback ? " (fallback)" : "");
    in_order.push_back({name, kernels[i].value, seconds[i], kernels[i].flops});
    auto kind = std::ranges::find(by_kind, name, &Row::name);
    if (kind == by_kind.end()) kind = by_kind.insert(kind, Row{name});
    kind->seconds += seconds[i];
    kind->flops += kernels[i].flops;
    kind->note = fmt::format("x{}", ++kind->count);
  }
  std::ranges::sort(by_kind, std::greater(), &Row::seconds);
  return table_of("kernels in order", in_order) + table_of("kernels by kind", by_kind);
}

Json profile_json(const std::vector<KernelReport>& kernels, const std::vector<double>& seconds) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    rows.push_back({{"name", kernels[i].name},
                    {"value", kernels[i].value},
                    {"ms", seconds[i] * 1e3},
                    {"gflops", gflops(kernels[i].flops, seconds[i])},
                    {"fallback", kernels[i].fallback}});
  }
  return rows;
}

Json chrome_trace(const std::vector<KernelReport>& kernels, const std::vector<KernelTime>& times) {
  Json events = Json::array();
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const KernelReport& kernel = kernels[i];
    events.push_back({{"name", kernel.name},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", times[i].start * 1e6},
                      {"dur", times[i].duration * 1e6},
                      {"args",
                       {{"value", kernel.value},
                        {"gflops", gflops(kernel.flops, times[i].duration)},
                        {"fallback", kernel.fallback}}}});
  }
  return {{"traceEvents", events}};
}

}  // namespace oarlock::cli
