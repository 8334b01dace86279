#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <random>

#include "base/atomic_file.h"
#include "oarlock/profiling.h"
#include "profiling/bench_output.h"
#include "profiling/step.h"
#include "train/output_checks.h"

namespace oarlock::profiling {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kLeastSteps = 5;
/// On one repeated batch the loss would reach zero, and tiny gradients would distort the time.
constexpr std::size_t kFeeds = 16;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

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

/// Runs a training step again and again.
class Runner {
 public:
  Runner(Step& step, const BuildStrategy& strategy, const Place& place, const Observer& observer)
      : step_(step),
        observer_(observer),
        program_(step.training(), strategy),
        executor_(place),
        fetch_{step.loss()} {
    step.initialize(Executor(place));
  }

  /// In seconds.
  double timed_step() {
    const Feed& feed = next_feed();
    const Clock::time_point start = Clock::now();
    loss_ = executor_.run(program_, feed, fetch_).front().item();
    return seconds_since(start);
  }

  std::vector<KernelTime> profiled_step() {
    return executor_.profile(program_, next_feed(), fetch_);
  }
  CompileReport plan() const { return program_.report(); }
  double loss() const { return loss_; }

 private:
  const Feed& next_feed() {
    if (observer_.on_step) observer_.on_step();
    // The other feeds are made only after the first step, which may be refused for its memory.
    while (feeds_.size() < (steps_ == 0 ? 1 : kFeeds)) feeds_.push_back(step_.random_feed(engine_));
    return feeds_[steps_++ % kFeeds];
  }

  const Step& step_;
  const Observer& observer_;
  CompiledProgram program_;
  Executor executor_;
  std::mt19937 engine_;
  std::vector<Feed> feeds_;
  FetchList fetch_;
  std::size_t steps_ = 0;
  double loss_ = 0;
};

std::vector<double> median_kernel_ms(Runner& runner, std::size_t steps) {
  std::vector<std::vector<double>> samples;
  for (std::size_t step = 0; step < steps; ++step) {
    const std::vector<KernelTime> times = runner.profiled_step();
    samples.resize(times.size());
    for (std::size_t i = 0; i < times.size(); ++i) samples[i].push_back(times[i].duration * 1e3);
  }
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

Benchmark measure(Runner& runner, const BenchOptions& options) {
  Benchmark result;
  result.first_step_s = runner.timed_step();
  result.plan = runner.plan();
  runner.timed_step();
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  while (times.size() < kLeastSteps || seconds_since(start) < options.seconds) {
    times.push_back(runner.timed_step());
  }
  result.step_ms = median(times) * 1e3;
  result.steps = std::ssize(times);
  result.peak_mib = peak_mib();
  result.loss = runner.loss();
  if (options.profile)
    result.kernel_ms = median_kernel_ms(runner, std::clamp<std::size_t>(times.size() / 2, 3, 200));
  return result;
}

}  // namespace

Benchmark bench(const job::ModelOptions& model, const StepOptions& step_options,
                const BenchOptions& options, const Observer& observer) {
  if (!std::isfinite(options.seconds) || options.seconds < 0)
    throw UsageError("--seconds must be finite, and not negative");
  train::expect_writable(options.trace);
  Step step(model, step_options, observer);
  train::expect_apart(options.trace, step.files());
  train::expect_same_kind(options.trace, "a trace", {}, R"({"traceEvents")");
  Runner runner(step, step_options.build_strategy, model.place, observer);
  Benchmark result = measure(runner, options);
  result.model = model.name;
  if (observer.on_measured) observer.on_measured(result);
  if (!options.trace.empty())
    write_text(options.trace, chrome_trace(result.plan.kernels, runner.profiled_step()) + '\n');
  return result;
}

}  // namespace oarlock::profiling
