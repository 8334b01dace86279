#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "commands.h"
#include "console.h"
#include "figures.h"
#include "files.h"
#include "options.h"
#include "profile.h"
#include "step.h"

namespace oarlock::cli {
namespace {

constexpr std::size_t kLeastSteps = 5;
/// On one repeated batch the loss would reach zero, and tiny gradients would distort the time.
constexpr std::size_t kFeeds = 16;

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

class Runner {
 public:
  explicit Runner(const CompileFlags& flags)
      : step_(flags),
        program_(step_.training(), make_strategy(flags.strategy)),
        executor_(flags.model.place),
        fetch_{step_.loss()} {
    step_.initialize(executor_.place());
  }

  double timed_step() {
    const Feed& feed = next_feed();
    const Stopwatch watch;
    loss_ = executor_.run(program_, feed, fetch_).front().item();
    return watch.seconds();
  }

  std::vector<KernelTime> profiled_step() {
    return executor_.profile(program_, next_feed(), fetch_);
  }
  CompileReport report() const { return program_.report(); }
  const Step& step() const { return step_; }
  double loss() const { return loss_; }

 private:
  // The others wait for the first step, which may be refused for its memory.
  const Feed& next_feed() {
    while (feeds_.size() < (steps_ == 0 ? 1 : kFeeds)) feeds_.push_back(step_.random_feed(engine_));
    return feeds_[steps_++ % kFeeds];
  }

  Step step_;
  CompiledProgram program_;
  Executor executor_;
  std::mt19937 engine_;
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

}  // namespace

void bench(const BenchFlags& flags) {
  if (!is_first_rank()) return;
  expect_writable(flags.trace);
  seed(0);
  Runner runner(flags.compile);
  expect_apart(flags.trace, runner.step().files());
  expect_same_kind(flags.trace, "a trace", {}, R"({"traceEvents")");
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

  if (flags.json) {
    double flops = 0;
    for (const KernelReport& kernel : report.kernels) flops += kernel.flops;
    Json result = {
        {"workload", std::filesystem::path(flags.compile.model.name).filename().string()},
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
    say(json_line(result));
  } else {
    say(fmt::format("{}: {:.3f} ms a step (the median of {}), {} kernels\n",
                    printable(flags.compile.model.name), step_ms, times.size(),
                    report.kernels.size()));
    say(fmt::format(
        "compile {:.1f} ms, first step {:.3f} s, arena {:.1f} MiB, peak memory {:.1f} MiB\n",
        report.compile_ms, first_step, mib(report.arena_bytes), peak));
    if (flags.profile) say(profile_tables(report.kernels, seconds));
  }
  if (!flags.trace.empty())
    write_text(flags.trace, json_line(chrome_trace(report.kernels, runner.profiled_step())));
}

}  // namespace oarlock::cli
