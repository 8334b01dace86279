#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/checkpoint.h"
#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"
#include "oarlock/program.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::onnx {

struct ExportOptions {
  /// By default a loaded network's own, or else `output`, or `output_0`, `output_1` and so on.
  std::vector<std::string> output_names{};
  Metadata metadata{};
};

/// Writes the network's eval graph with its current weights. Free sizes stay free. A loaded network
/// needs no `inputs`.
void export_network(const nn::AnyLayer& network, const std::filesystem::path& path,
                    const std::vector<InputSpec>& inputs = {}, const ExportOptions& options = {});

}  // namespace oarlock::onnx

namespace oarlock {

/// Writes `<path_prefix>.onnx`: the eval graph from `feeds` to `fetches`, under the variables'
/// names, with the weights of `global_scope()`. The program is by default that of the fetches.
void save_inference_model(const std::string& path_prefix, const Variables& feeds,
                          const Variables& fetches, const std::optional<Program>& program = {});

struct InferenceModel {
  Program program;
  std::vector<std::string> feed_names;
  Variables fetches;
};

/// Reads `<path_prefix>.onnx`. The program has its weights, so it needs no startup program.
InferenceModel load_inference_model(const std::string& path_prefix);

}  // namespace oarlock

OARLOCK_API_END
