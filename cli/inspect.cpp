#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "step.h"

namespace oarlock::cli {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const CompileReport& report) {
  Json passes = Json::array();
  for (const PassReport& pass : report.passes) {
    passes.push_back({{"name", pass.name},
                      {"enabled", pass.enabled},
                      {"rewrites", pass.rewrites},
                      {"declined", pass.declined}});
  }
  Json plan = Json::array();
  for (const KernelReport& kernel : report.kernels) {
    plan.push_back({{"name", kernel.name},
                    {"value", kernel.value},
                    {"flops", kernel.flops},
                    {"fallback", kernel.fallback},
                    {"live_bytes", kernel.live_bytes}});
  }
  return {{"kernels", report.kernels.size()},
          {"fallbacks", std::ranges::count(report.kernels, true, &KernelReport::fallback)},
          {"arena_bytes", report.arena_bytes},
          {"live_bytes", report.live_bytes},
          {"state_bytes", report.state_bytes},
          {"compile_ms", report.compile_ms},
          {"passes", passes},
          {"plan", plan}};
}

}  // namespace

void inspect(const InspectFlags& flags) {
  BuildStrategy strategy = make_strategy(flags.compile);
  strategy.debug_graphviz_path = flags.dot;
  const models::Workload& workload = models::workload(flags.compile.model);
  const Ints shape = batch_shape_of(flags.compile);
  const Step step(flags.compile);

  std::map<std::string, Ints> shapes = {{step.input().name(), shape}};
  if (flags.train) shapes[step.label().name()] = step.label_shape(shape);
  const CompiledProgram program(flags.train ? step.training() : step.prediction(), strategy);
  const CompileReport report =
      Executor(CPUPlace(flags.compile.threads))
          .compile(program, shapes, {flags.train ? step.loss() : step.logits()});

  if (flags.json) {
    Json result = {
        {"model", workload.name}, {"batch_size", shape[0]}, {"weights", step.weight_count()}};
    result.update(to_json(report));
    fmt::print("{}\n", result.dump());
    return;
  }
  const std::string table = to_string(report);
  fmt::print("{}: {} weights; {} at batch size {}\n\n{}{}", workload.name, step.weight_count(),
             flags.train ? "a training step" : "prediction", shape[0], table,
             table.ends_with('\n') ? "" : "\n");
}

}  // namespace oarlock::cli
