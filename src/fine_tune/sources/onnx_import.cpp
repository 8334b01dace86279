#include "fine_tune/sources/onnx_import.h"

#include <algorithm>

#include "base/error.h"
#include "fine_tune/inputs.h"
#include "nn/origin.h"
#include "oarlock/out_of_memory.h"
#include "onnx/import/fixed_length.h"

namespace oarlock::fine_tune {
namespace {

using Names = std::vector<std::string>;

onnx::Network load_outputs(const std::filesystem::path& path, const Options& options,
                           const Names& outputs) {
  return onnx::load_with_length(path,
                                {.outputs = outputs,
                                 .update_statistics = options.update_statistics,
                                 .trainable = options.trainable},
                                options.max_length.value_or(0));
}

Names importable(const std::filesystem::path& path, const Options& options, Names outputs) {
  std::erase_if(outputs, [&](const std::string& name) {
    try {
      load_outputs(path, options, {name});
      return false;
    } catch (const InternalError&) {
      throw;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      return true;
    }
  });
  return outputs;
}

std::string first_declared_scores(const onnx::Original& file) {
  const Names outputs = file.output_names();
  const auto scores =
      std::ranges::find_if(outputs, [&](const std::string& name) { return !file.is_label(name); });
  return scores != outputs.end() ? *scores : outputs.empty() ? "" : outputs.front();
}

/// What a file declares of an output is only a hint, so this goes by the graph.
std::string first_floats(const onnx::Network& graph) {
  const Names& names = graph.output_names();
  if (names.size() == 1) return names.front();
  const Variables outputs = results_of(graph, graph.inputs());
  const auto floats = std::ranges::find_if(outputs, is_floating, &Variable::dtype);
  return names[floats == outputs.end() ? 0 : floats - outputs.begin()];
}

Names own_labels(const onnx::Original& file, const std::string& scores) {
  const Names labels = file.class_labels(scores);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] != std::to_string(i)) return labels;
  }
  return {};
}

}  // namespace

Names trained_besides(const onnx::Network& graph, const Checkpoint& weights) {
  if (!weights.layout) return {};
  Names names;
  for (const onnx::Verdict& verdict : graph.verdicts()) {
    // A value without a flag decides a shape.
    if (verdict.kind == onnx::Verdict::Kind::constant && !verdict.flag.empty())
      names.push_back(verdict.name);
  }
  for (const auto& [name, parameter] : graph.named_state()) {
    if (const Origin* origin = origin_of(parameter))
      names.insert(names.end(), origin->tied.begin(), origin->tied.end());
  }
  std::erase_if(names, [&](const std::string& name) { return !weights.tensors.contains(name); });
  return names;
}

ImportedFile import_file(const std::filesystem::path& path, const Options& options) {
  const onnx::Original file(path);
  const auto imported = [&](const onnx::Network& graph, const std::string& first_scores) {
    return ImportedFile{graph, file.output_names(), first_scores, file.nodes_beyond(graph),
                        own_labels(file, options.output.empty() ? first_scores : options.output)};
  };
  const std::string declared = first_declared_scores(file);
  try {
    const onnx::Network whole = load_outputs(path, options, {});
    return imported(whole, first_floats(whole));
  } catch (const Error&) {
    // The fault may lie beyond the value that is trained.
    const std::string& wanted = options.output.empty() ? declared : options.output;
    Names outputs = file.output_names();
    const bool has_others = outputs.size() > 1 && std::ranges::count(outputs, wanted) > 0;
    outputs = has_others ? importable(path, options, outputs) : Names();
    if (std::ranges::count(outputs, wanted) == 0) {
      if (options.output.empty()) throw;
      outputs = {wanted};
    }
    ImportedFile part = imported(load_outputs(path, options, outputs), declared);
    // An output is only given up for one that the user has chosen.
    if (options.output.empty() && !part.copied.lost.empty()) throw;
    return part;
  }
}

}  // namespace oarlock::fine_tune
