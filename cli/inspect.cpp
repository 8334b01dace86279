#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "console.h"
#include "figures.h"
#include "files.h"
#include "json.h"
#include "oarlock/error.h"
#include "oarlock/onnx/list_values.h"
#include "options.h"
#include "step.h"

namespace oarlock::cli {
namespace {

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

/// "float32[batch, 10]".
std::string type_of(const Json& entry) {
  if (!entry.contains("shape")) return "";
  std::string sizes;
  for (const Json& size : entry["shape"]) {
    sizes +=
        (sizes.empty() ? "" : ", ") + (size.is_string() ? size.get<std::string>() : size.dump());
  }
  return fmt::format("{}[{}]", entry["dtype"].get<std::string>(), sizes);
}

void print_list(const char* title, const Json& entries, const char* detail = "") {
  std::size_t width = 0;
  for (const Json& entry : entries) width = std::max(width, entry.value("name", "").size());
  std::string text = fmt::format("{} ({})\n", title, entries.size());
  for (const Json& entry : entries) {
    std::string line = fmt::format("  {:{}}  {}  {}", entry.value("name", ""), width,
                                   type_of(entry), entry.value(detail, ""));
    text += printable(line.erase(line.find_last_not_of(' ') + 1)) + '\n';
  }
  say(text + '\n');
}

/// Such as "constant, since it scales an input (doubtful: --trainable gain)".
std::string verdict_of(const Json& entry) {
  const std::string kind = entry["kind"];
  if (kind == "weight" && !entry["trained"].get<bool>()) return "frozen";
  if (!entry.contains("reason")) return "the new head";
  std::string text = fmt::format("{}, since {}", kind, entry.value("reason", ""));
  if (entry["stored_name"] != entry["name"]) {
    text += fmt::format("; stored as {}", entry.value("stored_name", ""));
  }
  if (entry["doubtful"].get<bool>())
    text += fmt::format(" (doubtful: {})", entry.value("flag", ""));
  return text;
}

void print_contents(const Json& contents) {
  Json trained = Json::array();
  Json kept = Json::array();
  for (Json entry : contents["initializers"]) {
    entry["verdict"] = verdict_of(entry);
    (entry["trained"].get<bool>() ? trained : kept).push_back(entry);
  }
  print_list("inputs", contents["inputs"]);
  print_list("outputs", contents["outputs"]);
  print_list("trained", trained, "verdict");
  print_list("not trained", kept, "verdict");
  print_list("values to cut at, with --output", contents["values"], "op");
}

/// If a part of the file cannot be imported, lists the values before that part.
void print_working_cuts(const std::string& path, bool as_json) {
  const std::vector<onnx::ListedValue> listed = onnx::list_values(path);
  if (std::ranges::all_of(listed, &onnx::ListedValue::loads)) return;
  Json values = Json::array();
  for (const onnx::ListedValue& value : listed) {
    if (!value.loads || (value.shape && !is_floating(value.dtype))) continue;
    Json entry = {{"name", value.name}, {"op", value.op}};
    if (value.shape) {
      entry["dtype"] = to_string(value.dtype);
      entry["shape"] = Json::array();
      for (const Dim& size : *value.shape) {
        entry["shape"].push_back(size.is_known() ? Json(size.value()) : Json(to_string(size)));
      }
    }
    values.push_back(entry);
  }
  if (as_json) {
    say(json_line({{"values", values}}));
  } else {
    print_list("values to cut at, with --output", values, "op");
  }
}

Step make_step(const InspectFlags& flags) {
  try {
    return Step(flags.compile);
  } catch (const Error&) {
    const std::string& path = flags.compile.model.name;
    if (!is_ready_network(path)) print_working_cuts(path, flags.json);
    throw;
  }
}

}  // namespace

void inspect(const InspectFlags& flags) {
  if (!is_first_rank()) return;
  expect_writable(flags.dot);
  BuildStrategy strategy = make_strategy(flags.compile.strategy);
  strategy.debug_graphviz_path = flags.dot;
  const job::ModelOptions& model = flags.compile.model;
  Step step = make_step(flags);
  expect_apart(flags.dot, step.files());
  expect_same_kind(flags.dot, "a graph", {".dot", ".gv"}, "digraph");
  const Json contents = step.tuner() ? Json::parse(step.tuner()->describe()) : Json::object();
  if (!flags.json && step.tuner()) print_contents(contents);

  const CompiledProgram program(flags.train ? step.training() : step.prediction(), strategy);
  const CompileReport report =
      Executor(model.place)
          .compile(program, step.feed_shapes(), {flags.train ? step.loss() : step.output()});

  if (flags.json) {
    Json result = {{"model", std::filesystem::path(model.name).filename().string()},
                   {"batch_size", step.batch_size()},
                   {"weights", weight_count(step.network())}};
    result.update(to_json(report));
    result.update(contents);
    say(json_line(result));
    return;
  }
  say(fmt::format("{}: {} weights; {} at batch size {}\n\n{}", printable(model.name),
                  weight_count(step.network()), flags.train ? "a training step" : "prediction",
                  step.batch_size(), to_string(report)));
}

}  // namespace oarlock::cli
