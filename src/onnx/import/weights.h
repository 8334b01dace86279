#pragma once

#include <vector>

#include "nn/origin.h"
#include "oarlock/onnx/load.h"
#include "onnx/import/graph.h"

namespace oarlock::onnx {

/// An initializer, and what training does with it.
struct Initial {
  Tensor value;
  Verdict verdict;
  Origin origin;
};

/// Takes the graph's initializers, and tells the weights from the rest, which an ONNX file does
/// not. It first undoes what the exporter did to the module's parameters, which edits the nodes.
/// `notes` gets what had to be assumed.
std::vector<Initial> take_initializers(File& file, const Names& trainable, Names& notes);

}  // namespace oarlock::onnx
