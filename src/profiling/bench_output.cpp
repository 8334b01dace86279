// Writes a benchmark as text and as JSON, and a step as a trace.

#include "profiling/bench_output.h"

#include <fmt/core.h>

#include <algorithm>

#include "oarlock/profiling.h"
#include "profiling/json.h"
#include "report/figures.h"

namespace oarlock::profiling {
namespace {

double gflops(double flops, double ms) { return ms > 0 ? flops / ms / 1e6 : 0; }

struct Row {
  std::string name;
  std::string note;
  double ms = 0;
  double flops = 0;
  int count = 0;
};

std::string table_of(const char* title, const std::vector<Row>& rows) {
  double total = 0;
  std::size_t width = 0;
  for (const Row& row : rows) {
    total += row.ms;
    width = std::max(width, row.name.size());
  }
  std::string text = fmt::format("\n{:>9} {:>6} {:>8}  {}\n", "ms", "share", "GFLOP/s", title);
  for (const Row& row : rows) {
    const double speed = gflops(row.flops, row.ms);
    text += fmt::format("{:9.3f} {:5.1f}% {:>8}  {:{}}  {}\n", row.ms, 100 * row.ms / total,
                        speed > 0 ? fmt::format("{:.1f}", speed) : "", row.name, width,
                        report::legible(row.note));
  }
  return text;
}

/// The kernels in order, and then by kind.
std::string profile_tables(const Benchmark& benchmark) {
  std::vector<Row> in_order;
  std::vector<Row> by_kind;
  for (const KernelReport& kernel : benchmark.plan.kernels) {
    const double ms = benchmark.kernel_ms.at(in_order.size());
    const std::string name = kernel.name + (kernel.fallback ? " (fallback)" : "");
    in_order.push_back({name, kernel.value, ms, kernel.flops});
    auto kind = std::ranges::find(by_kind, name, &Row::name);
    if (kind == by_kind.end()) kind = by_kind.insert(kind, Row{name});
    kind->ms += ms;
    kind->flops += kernel.flops;
    kind->note = fmt::format("x{}", ++kind->count);
  }
  std::ranges::sort(by_kind, std::greater(), &Row::ms);
  return table_of("kernels in order", in_order) + table_of("kernels by kind", by_kind);
}

Json profile_rows(const Benchmark& benchmark) {
  Json rows = Json::array();
  for (const KernelReport& kernel : benchmark.plan.kernels) {
    const double ms = benchmark.kernel_ms.at(rows.size());
    rows.push_back({{"name", kernel.name},
                    {"value", kernel.value},
                    {"ms", ms},
                    {"gflops", gflops(kernel.flops, ms)},
                    {"fallback", kernel.fallback}});
  }
  return rows;
}

}  // namespace

std::string to_string(const Benchmark& benchmark) {
  const CompileReport& plan = benchmark.plan;
  return fmt::format(
      "{}: {:.3f} ms a step (the median of {}), {} kernels\n"
      "compile {:.1f} ms, first step {:.3f} s, arena {:.1f} MiB, peak memory {:.1f} MiB\n{}",
      report::legible(benchmark.model), benchmark.step_ms, benchmark.steps, plan.kernels.size(),
      plan.compile_ms, benchmark.first_step_s, report::mib(plan.arena_bytes), benchmark.peak_mib,
      benchmark.kernel_ms.empty() ? "" : profile_tables(benchmark));
}

std::string to_json(const Benchmark& benchmark) {
  const CompileReport& plan = benchmark.plan;
  double flops = 0;
  for (const KernelReport& kernel : plan.kernels) flops += kernel.flops;
  Json result = {{"workload", report::last_name(benchmark.model)},
                 {"step_ms", benchmark.step_ms},
                 {"compile_ms", plan.compile_ms},
                 {"first_step_s", benchmark.first_step_s},
                 {"arena_bytes", plan.arena_bytes},
                 {"peak_mib", benchmark.peak_mib},
                 {"kernels", plan.kernels.size()},
                 {"flops", flops},
                 {"steps", benchmark.steps},
                 {"loss", benchmark.loss}};
  if (!benchmark.kernel_ms.empty()) result["profile"] = profile_rows(benchmark);
  return dumped(result);
}

std::string chrome_trace(const std::vector<KernelReport>& kernels,
                         const std::vector<KernelTime>& times) {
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
                        {"gflops", gflops(kernel.flops, times[i].duration * 1e3)},
                        {"fallback", kernel.fallback}}}});
  }
  return dumped({{"traceEvents", events}});
}

}  // namespace oarlock::profiling
