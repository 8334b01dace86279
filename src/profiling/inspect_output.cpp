// Writes what `inspect` has found as text and as JSON.

#include "profiling/inspect_output.h"

#include <fmt/core.h>

#include <algorithm>

#include "oarlock/profiling.h"
#include "profiling/json.h"
#include "report/figures.h"

namespace oarlock::profiling {
namespace {

constexpr const char* kCutsTitle = "values to cut at, with --output";

Json plan_fields(const CompileReport& report) {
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

std::string list_of(const char* title, const Json& entries, const char* detail = "") {
  std::size_t width = 0;
  for (const Json& entry : entries) width = std::max(width, entry.value("name", "").size());
  std::string text = fmt::format("{} ({})\n", title, entries.size());
  for (const Json& entry : entries) {
    std::string line = fmt::format("  {:{}}  {}  {}", entry.value("name", ""), width,
                                   type_of(entry), entry.value(detail, ""));
    text += report::legible(line.erase(line.find_last_not_of(' ') + 1)) + '\n';
  }
  return text + '\n';
}

/// Such as "constant, since it scales an input (doubtful: --trainable gain)".
std::string verdict_of(const Json& entry) {
  const std::string kind = entry["kind"];
  if (kind == "weight" && !entry["trained"].get<bool>()) return "frozen";
  if (!entry.contains("reason")) return entry.value("pretrained", false) ? kind : "the new head";
  std::string text = fmt::format("{}, since {}", kind, entry.value("reason", ""));
  if (entry["stored_name"] != entry["name"]) {
    text += fmt::format("; stored as {}", entry.value("stored_name", ""));
  }
  if (entry["doubtful"].get<bool>())
    text += fmt::format(" (doubtful: {})", entry.value("flag", ""));
  return text;
}

/// In the form that `Tuner::describe` gives its values.
Json entries_of(const std::vector<onnx::ListedValue>& values) {
  Json entries = Json::array();
  for (const onnx::ListedValue& value : values) {
    Json entry = {{"name", value.name}, {"op", value.op}};
    if (value.shape) {
      entry["dtype"] = to_string(value.dtype);
      entry["shape"] = Json::array();
      for (const Dim& size : *value.shape) {
        entry["shape"].push_back(size.is_known() ? Json(size.value()) : Json(to_string(size)));
      }
    }
    entries.push_back(entry);
  }
  return entries;
}

}  // namespace

std::string contents_as_text(const std::string& contents) {
  if (contents.empty()) return "";
  const Json all = Json::parse(contents);
  Json trained = Json::array();
  Json kept = Json::array();
  for (Json entry : all.at("initializers")) {
    entry["verdict"] = verdict_of(entry);
    (entry["trained"].get<bool>() ? trained : kept).push_back(entry);
  }
  return list_of("inputs", all.at("inputs")) + list_of("outputs", all.at("outputs")) +
         list_of("trained", trained, "verdict") + list_of("not trained", kept, "verdict") +
         list_of(kCutsTitle, all.at("values"), "op");
}

std::string cuts_as_text(const std::vector<onnx::ListedValue>& cuts) {
  return list_of(kCutsTitle, entries_of(cuts), "op");
}

std::string cuts_as_json(const std::vector<onnx::ListedValue>& cuts) {
  return dumped({{"values", entries_of(cuts)}});
}

std::string to_string(const Inspection& inspection) {
  return fmt::format("{}{}: {} weights; {} at batch size {}\n\n{}",
                     contents_as_text(inspection.contents), report::legible(inspection.model),
                     inspection.weights, inspection.train ? "a training step" : "prediction",
                     inspection.batch_size, to_string(inspection.plan));
}

std::string to_json(const Inspection& inspection) {
  Json result = {{"model", report::last_name(inspection.model)},
                 {"batch_size", inspection.batch_size},
                 {"weights", inspection.weights}};
  result.update(plan_fields(inspection.plan));
  if (!inspection.contents.empty()) result.update(Json::parse(inspection.contents));
  return dumped(result);
}

}  // namespace oarlock::profiling
