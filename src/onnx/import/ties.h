#pragma once

#include <map>
#include <string>

#include "onnx/import/graph.h"

namespace oarlock::onnx {

/// What PyTorch's newer exporter notes of the module's parameters, by their names there.
struct ParameterNotes {
  /// Those that the op behind a node took, by the node's first output.
  std::map<std::string, Names> taken;
  /// Those that an initializer is, or was folded from.
  std::map<std::string, Names> sources;
};

/// PyTorch's exporters fold a parameter once for each use, and then merge whatever is equal. Where
/// the file still shows which uses were of one parameter, they read one initializer again, and the
/// others an Identity of it. Returns those of one number throughout that are sure to be one weight.
Names restore_ties(Graph& graph, const ParameterNotes& notes);

/// Whether a float32 tensor holds one number throughout.
bool is_uniform(const Tensor& tensor);

}  // namespace oarlock::onnx
