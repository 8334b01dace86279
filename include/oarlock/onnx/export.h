#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "oarlock/checkpoint.h"
#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"

namespace oarlock::onnx {

struct ExportOptions {
  /// By default a loaded network's own, or else `output`, or `output_0`, `output_1` and so on.
  std::vector<std::string> output_names;
  Metadata metadata;
};

/// Writes the network's eval graph with its current weights. Free sizes stay free. A loaded network
/// needs no `inputs`.
void export_network(const nn::AnyLayer& network, const std::filesystem::path& path,
                    const std::vector<InputSpec>& inputs = {}, const ExportOptions& options = {});

}  // namespace oarlock::onnx
