#pragma once

#include <map>
#include <optional>
#include <string>

#include "onnx/import/graph.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace oarlock::onnx {

/// The call of a PyTorch op that a node was written for. One call may give several nodes.
struct TorchCall {
  /// Such as "linear" or "group_norm".
  std::string function;
  /// The parameters among its arguments, by their names in the module.
  Names parameters;
  /// How many of its arguments are computed, or inputs.
  std::size_t computed = 0;
  /// An embedding's `padding_idx`.
  std::optional<std::int64_t> padding_row;
};

/// What PyTorch's newer exporter notes of the module.
struct TorchNotes {
  NameSet parameters;
  /// By the node's first output.
  std::map<std::string, TorchCall> calls;
  /// The parameters that an initializer is, or was folded from.
  std::map<std::string, Names> sources;
  /// The initializers that are buffers, or were folded from no parameter.
  NameSet buffers;
  /// A tied parameter has one name in every call. This is its name in the first module that uses
  /// it.
  std::map<std::string, std::string> aliases;
  /// ONNX Runtime's optimiser has rewritten the file, from whichever exporter.
  bool is_optimised = false;
};

TorchNotes read_torch_notes(const ::onnx::ModelProto& model);

}  // namespace oarlock::onnx
