#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "commands.h"
#include "output.h"
#include "step.h"

namespace oarlock::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kMib = 1 << 20;
constexpr std::size_t kLeastSteps = 5;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double peak_mib() {
  // Linux's getrusage would count the memory of the process that started this one.
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stod(line.substr(6)) / 1024;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// On one repeated batch the loss would reach zero, and tiny gradients would distort the time.
std::vector<Feed> random_feeds(const Step& step) {
  std::mt19937 engine;
  std::vector<Feed> feeds(16);
  for (Feed& feed : feeds) feed = step.random_feed(engine);
  return feeds;
}

class Runner {
 public:
  explicit Runner(const CompileFlags& flags)
      : step_(flags),
        program_(step_.training(), make_strategy(flags)),
        executor_(CPUPlace(flags.model.threads)),
        feeds_(random_feeds(step_)),
        fetch_{step_.loss()} {
    step_.initialize(executor_.place());
  }

  double timed_step() {
    const Stopwatch watch;
    loss_ = executor_.run(program_, next_feed(), fetch_).front().item();
    return watch.seconds();
  }

  std::vector<KernelTime> profiled_step() {
    return executor_.profile(program_, next_feed(), fetch_);
  }
  CompileReport report() const { return program_.report(); }
  double loss() const { return loss_; }

 private:
  const Feed& next_feed() { return feeds_[steps_++ % feeds_.size()]; }

  Step step_;
  CompiledProgram program_;
  Executor executor_;
  std::vector<Feed> feeds_;
  FetchList fetch_;
  std::size_t steps_ = 0;
  double loss_ = 0;
};

/// Each kernel's median time over a few steps, in seconds.
std::vector<double> kernel_seconds(Runner& runner, std::size_t steps) {
  std::vector<std::vector<double>> samples;
  for (std::size_t step = 0; step < steps; ++step) {
    const std::vector<KernelTime> times = runner.profiled_step();
    samples.resize(times.size());
    for (std::size_t i = 0; i < times.size(); ++i) samples[i].push_back(times[i].duration);
  }
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

double gflops(double flops, double seconds) { return seconds > 0 ? flops / seconds / 1e9 : 0; }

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

struct Row {
  std::string name;
  std::string note;
  double seconds = 0;
  double flops = 0;
  int count = 0;
};

void print_table(const char* title, const std::vector<Row>& rows) {
  double total = 0;
  std::size_t width = 0;
  for (const Row& row : rows) {
    total += row.seconds;
    width = std::max(width, row.name.size());
  }
  fmt::print("\n{:>9} {:>6} {:>8}  {}\n", "ms", "share", "GFLOP/s", title);
  for (const Row& row : rows) {
    const double speed = gflops(row.flops, row.seconds);
    fmt::print("{:9.3f} {:5.1f}% {:>8}  {:{}}  {}\n", row.seconds * 1e3, 100 * row.seconds / total,
               speed > 0 ? fmt::format("{:.1f}", speed) : "", row.name, width, row.note);
  }
}

void print_profile(const std::vector<KernelReport>& kernels, const std::vector<double>& seconds) {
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
  print_table("kernels in order", in_order);
  print_table("kernels by kind", by_kind);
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

}  // namespace

void bench(const BenchFlags& flags) {
  if (!is_first_rank()) return;
  seed(0);
  Runner runner(flags.compile);
  const LineFile trace(flags.trace);
  const double first_step = runner.timed_step();
  const CompileReport report = runner.report();
  runner.timed_step();
  std::vector<double> times;
  for (const Stopwatch watch; times.size() < kLeastSteps || watch.seconds() < flags.seconds;) {
    times.push_back(runner.timed_step());
  }
  const double step_ms = median(times) * 1e3;
  const double peak = peak_mib();
  const double loss = runner.loss();

  std::vector<double> seconds;
  if (flags.profile)
    seconds = kernel_seconds(runner, std::clamp<std::size_t>(times.size() / 2, 3, 200));
  if (trace.is_open()) trace.write(chrome_trace(report.kernels, runner.profiled_step()).dump());

  if (flags.json) {
    double flops = 0;
    for (const KernelReport& kernel : report.kernels) flops += kernel.flops;
    Json result = {{"workload", flags.compile.model.name},
                   {"step_ms", step_ms},
                   {"compile_ms", report.compile_ms},
                   {"first_step_s", first_step},
                   {"arena_bytes", report.arena_bytes},
                   {"peak_mib", peak},
                   {"kernels", report.kernels.size()},
                   {"flops", flops},
                   {"steps", times.size()},
                   {"loss", loss}};
    if (flags.profile) result["profile"] = profile_json(report.kernels, seconds);
    fmt::print("{}\n", result.dump(-1, ' ', false, Json::error_handler_t::replace));
    return;
  }
  fmt::print("{}: {:.3f} ms a step (the median of {}), {} kernels\n", flags.compile.model.name,
             step_ms, times.size(), report.kernels.size());
  fmt::print("compile {:.1f} ms, first step {:.3f} s, arena {:.1f} MiB, peak memory {:.1f} MiB\n",
             report.compile_ms, first_step, static_cast<double>(report.arena_bytes) / kMib, peak);
  if (flags.profile) print_profile(report.kernels, seconds);
}

}  // namespace oarlock::cli
