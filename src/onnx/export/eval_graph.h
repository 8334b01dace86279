#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/slot.h"
#include "oarlock/onnx/export.h"

namespace oarlock::onnx {

/// What is exported, or given to a predictor: a program in eval mode, and the names of its ends.
struct EvalGraph {
  Program program;
  std::vector<InputSpec> inputs;
  Variables outputs;
  std::vector<std::string> output_names;
  /// For the name of a slot, the name that its network has for it.
  std::map<std::string, std::string> weight_names;
  Metadata metadata;
  /// The inputs and outputs that an export declares as 16-bit floats, and converts.
  std::map<std::string, DType> half_types;
  /// The program leaves out an adapter, which is to be merged into its weights.
  bool merges_adapter = false;
};

/// Calls the network. A loaded network supplies what `inputs` and `options` leave out.
EvalGraph trace(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
                const ExportOptions& options = {});

/// The same for an export, which holds merged weights instead of an adapter.
EvalGraph trace_merged(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
                       const ExportOptions& options);

/// A copy of the slot's value in `global_scope()`. A lazy slot gets its first value.
Tensor current_value(const ir::SlotPtr& slot);

/// `<path_prefix>.onnx`, unless it has that ending.
std::string file_of(const std::string& path_prefix);

}  // namespace oarlock::onnx
