#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/error.h"
#include "oarlock/job.h"
#include "oarlock/report.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// What `oarlock bench` and `oarlock inspect` do, for any model. Each opens its own copy of the
/// model and needs no data. docs/profiling.md is the manual.
///
///     profiling::bench({.name = "lenet"}, {}, {.seconds = 2, .profile = true}).step_ms;
///     profiling::inspect({.name = "encoder.onnx"}, {.length = 64}, {.train = true}).plan;
namespace oarlock::profiling {

/// How the step is built and compiled.
struct StepOptions {
  /// Each free size but the batch's. By default a ready network's own, or else the most up to 128
  /// that the model runs on.
  std::optional<std::int64_t> length{};
  /// A regular expression, as in training.
  std::string freeze{};
  std::optional<amp::Config> amp{};
  BuildStrategy build_strategy{};
};

/// Turns `BuildStrategy::switches` on and off by their names.
BuildStrategy with_switches(BuildStrategy strategy, const std::vector<std::string>& on,
                            const std::vector<std::string>& off);

struct BenchOptions {
  /// How long to time. It times at least five steps.
  double seconds = 5;
  /// Also times each kernel, in further steps.
  bool profile = false;
  /// A file to write one further step to, as a Chrome trace.
  std::string trace{};
};

struct Benchmark {
  std::string model{};
  /// The median of the timed steps, and their number. Two steps before them warm up.
  double step_ms = 0;
  std::int64_t steps = 0;
  /// Of the step that compiles.
  double first_step_s = 0;
  /// The peak resident memory of the whole process since it started.
  double peak_mib = 0;
  /// Of the last timed step.
  double loss = 0;
  CompileReport plan{};
  /// With `profile`: the median time of each of `plan.kernels`.
  std::vector<double> kernel_ms{};
};

/// How a caller follows the work, which prints nothing itself.
struct Observer {
  /// What was assumed or changed, for the user to see.
  std::function<void(const std::string& note)> on_note{};
  /// Before each step of `bench`, and not timed. It may throw to end the benchmark.
  std::function<void()> on_step{};
  /// Gets the figures before the trace is written, which may yet fail.
  std::function<void(const Benchmark& figures)> on_measured{};
};

/// Times whole training steps (feed, forward, backward, update, reading the loss) with the model's
/// own optimizer, on 16 random batches in rotation. New weights and dropout follow `seed`.
Benchmark bench(const job::ModelOptions& model, const StepOptions& step = {},
                const BenchOptions& options = {}, const Observer& observer = {});

struct InspectOptions {
  /// Plans the training step, instead of prediction.
  bool train = false;
  /// A file to write the optimised graph to, for Graphviz.
  std::string dot{};
};

struct Inspection {
  std::string model{};
  bool train = false;
  std::int64_t batch_size = 0;
  /// The elements of all weights, frozen ones included.
  std::int64_t weights = 0;
  CompileReport plan{};
  /// The JSON of `Tuner::describe`. Empty for a ready network.
  std::string contents{};
};

/// `inspect` has failed, but found something that helps: the values at which a cut of a refused
/// file would work, or the contents of a model that does not compile. `what()` has both parts.
class InspectError : public Error {
 public:
  InspectError(const std::string& cause, const std::string& found, std::string found_as_json);
  std::string problem;
  std::string text;
  /// Of the working cuts only.
  std::string json;
};

/// Plans a step without running it, so it also serves one that is too large for the memory.
Inspection inspect(const job::ModelOptions& model, const StepOptions& step = {},
                   const InspectOptions& options = {}, const Observer& observer = {});

/// For a language model: the sizes of its data, and one sample, from 1, as the model sees it.
std::string inspect_data(const job::ModelOptions& model, const job::DataOptions& data,
                         std::int64_t sample = 1, const Observer& observer = {});

/// What the command prints.
std::string to_string(const Benchmark& benchmark);
std::string to_string(const Inspection& inspection);
/// What it prints with `--json`: one line, without its line break.
std::string to_json(const Benchmark& benchmark);
std::string to_json(const Inspection& inspection);

}  // namespace oarlock::profiling

OARLOCK_API_END
