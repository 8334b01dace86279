#include <algorithm>
#include <utility>

#include "base/ints.h"
#include "models/workloads.h"
#include "oarlock/out_of_memory.h"
#include "oarlock/profiling.h"
#include "profiling/inspect_output.h"
#include "profiling/step.h"
#include "train/output_checks.h"

namespace oarlock::profiling {
namespace {

/// Callers tell the other kinds of error apart, so only a plain one may become an InspectError.
bool is_plain(const Error& error) {
  return dynamic_cast<const UsageError*>(&error) == nullptr &&
         dynamic_cast<const OutOfMemory*>(&error) == nullptr &&
         dynamic_cast<const InternalError*>(&error) == nullptr;
}

/// If a part of an ONNX file cannot be imported, throws the error with the values before that part.
void throw_with_working_cuts(const Error& error, const std::string& path) {
  std::vector<onnx::ListedValue> values;
  try {
    values = onnx::list_values(path);
  } catch (const Error&) {
    // It is no ONNX file, and the first error says what is wrong with it.
    return;
  }
  if (std::ranges::all_of(values, &onnx::ListedValue::loads)) return;
  std::erase_if(values, [](const onnx::ListedValue& value) {
    return !value.loads || (value.shape && !is_floating(value.dtype));
  });
  throw InspectError(error.what(), cuts_as_text(values), cuts_as_json(values));
}

Step open_step(const job::ModelOptions& model, const StepOptions& options,
               const Observer& observer) {
  try {
    return {model, options, observer};
  } catch (const Error& error) {
    if (is_plain(error) && models::find_workload(model.name) == nullptr)
      throw_with_working_cuts(error, model.name);
    throw;
  }
}

std::int64_t weight_count(const nn::Layer& network) {
  std::int64_t count = 0;
  for (const Parameter& weight : network.parameters()) count += element_count(weight.shape());
  return count;
}

}  // namespace

InspectError::InspectError(const std::string& cause, const std::string& found,
                           std::string found_as_json)
    : Error(cause + "\n\n" + found), problem(cause), text(found), json(std::move(found_as_json)) {}

Inspection inspect(const job::ModelOptions& model, const StepOptions& step_options,
                   const InspectOptions& options, const Observer& observer) {
  const bool is_ready = models::find_workload(model.name) != nullptr;
  BuildStrategy strategy = step_options.build_strategy;
  // The contents of a file show what is frozen.
  if (is_ready && !options.train && !step_options.freeze.empty())
    throw UsageError("--freeze has no effect on prediction: add --train");
  if (!options.dot.empty()) strategy.debug_graphviz_path = options.dot;
  train::expect_writable(options.dot);
  Step step = open_step(model, step_options, observer);
  train::expect_apart(options.dot, step.files());
  train::expect_same_kind(options.dot, "a graph", {".dot", ".gv"}, "digraph");

  Inspection result{.model = model.name,
                    .train = options.train,
                    .batch_size = step.batch_size(),
                    .weights = weight_count(*step.tuner().network()),
                    .contents = is_ready ? "" : step.tuner().describe()};
  try {
    const CompiledProgram program(options.train ? step.training() : step.prediction(), strategy);
    result.plan =
        Executor(model.place)
            .compile(program, step.feed_shapes(), {options.train ? step.loss() : step.output()});
  } catch (const Error& error) {
    if (is_ready || !is_plain(error)) throw;
    throw InspectError(error.what(), contents_as_text(result.contents), "");
  }
  return result;
}

}  // namespace oarlock::profiling
