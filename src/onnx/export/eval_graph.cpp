#include "onnx/export/eval_graph.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/described_network.h"
#include "ir/builder.h"
#include "nn/adapter.h"
#include "nn/eval_mode.h"
#include "nn/origin.h"
#include "oarlock/onnx/load.h"
#include "runtime/state_table.h"

namespace oarlock::onnx {
namespace {

const Network* as_loaded(const nn::AnyLayer& layer) {
  return dynamic_cast<const Network*>(layer.shared().get());
}

std::string numbered(const char* noun, std::size_t position, std::size_t count) {
  return count == 1 ? noun : fmt::format("{}_{}", noun, position);
}

std::vector<std::string> default_output_names(const Variables& outputs) {
  std::vector<std::string> names;
  for (const Variable& output : outputs) {
    // A name that the builder made up ends in the value's number, which any edit may change.
    const std::string name = output.name();
    const bool chosen = !name.ends_with(fmt::format("_{}", ir::Access::id(output))) &&
                        !output.is_data() && !output.persistable() &&
                        std::ranges::count(names, name) == 0;
    names.push_back(chosen ? name : numbered("output", names.size(), outputs.size()));
  }
  return names;
}

// A tied weight has its first name. One that came from a file keeps the name that it had there.
std::map<std::string, std::string> weight_names(const nn::AnyLayer& network) {
  std::map<std::string, std::string> names;
  std::set<std::string> taken;
  const auto offer = [&](const std::string& slot, const std::string& name) {
    if (!names.contains(slot) && taken.insert(name).second) names[slot] = name;
  };
  const NamedParameters state = network->named_state();
  for (const auto& [name, parameter] : state) {
    const Origin* origin = origin_of(parameter);
    if (origin != nullptr && name.ends_with(origin->name)) offer(parameter.name(), origin->name);
  }
  for (const auto& [name, parameter] : state) offer(parameter.name(), name);
  return names;
}

}  // namespace

EvalGraph trace(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
                const ExportOptions& options) {
  EvalGraph result{.inputs = inputs,
                   .output_names = options.output_names,
                   .weight_names = weight_names(network),
                   .metadata = options.metadata};
  if (const Network* loaded = as_loaded(network)) {
    if (inputs.empty()) {
      result.inputs = loaded->inputs();
      result.half_types = loaded->half_types();
    }
    if (options.output_names.empty()) result.output_names = loaded->output_names();
    result.metadata.insert(loaded->metadata().begin(), loaded->metadata().end());
  } else if (const auto* described = formats::as_described(network)) {
    if (inputs.empty()) result.inputs = described->inputs();
    result.metadata.merge(described->onnx_description());
  } else if (inputs.empty()) {
    fail("a {} does not say what it takes: give the specs of its inputs", network->kind());
  }

  const nn::EvalMode mode(network);
  const Program program;
  const ProgramGuard guard(program, Program());
  Variables feeds;
  for (InputSpec& spec : result.inputs) {
    if (spec.name.empty()) spec.name = numbered("input", feeds.size(), result.inputs.size());
    feeds.push_back(data(spec.name, spec.shape, spec.dtype));
  }
  result.outputs = network->call(feeds);
  if (result.outputs.empty()) fail("the network has no output");
  if (result.output_names.empty()) result.output_names = default_output_names(result.outputs);
  if (result.output_names.size() != result.outputs.size()) {
    fail("{} output names were given, but the network has {} outputs", result.output_names.size(),
         result.outputs.size());
  }
  result.program = program.clone(/*for_test=*/true);
  return result;
}

EvalGraph trace_merged(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
                       const ExportOptions& options) {
  const nn::WithoutAdapter plain(*network);
  EvalGraph result = trace(network, inputs, options);
  result.merges_adapter = true;
  return result;
}

Tensor current_value(const ir::SlotPtr& slot) {
  const Parameter parameter = ir::Access::parameter(slot);
  parameter.initialize();
  Tensor value = parameter.value();
  // The scope may hold a value that another network left under this name.
  runtime::check_state_type(slot->name, slot->shape, slot->dtype, value);
  return value;
}

std::string file_of(const std::string& path_prefix) {
  if (path_prefix.empty() || path_prefix.ends_with('/'))
    fail("'{}' lacks a file name", path_prefix);
  return path_prefix.ends_with(".onnx") ? path_prefix : path_prefix + ".onnx";
}

}  // namespace oarlock::onnx
