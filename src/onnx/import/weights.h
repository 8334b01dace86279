#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "oarlock/onnx/load.h"
#include "onnx/import/graph.h"

namespace oarlock::onnx {

/// An initializer, and what training does with it.
struct Initial {
  using Kind = Verdict::Kind;
  std::string name;
  Tensor value;
  Kind kind = Kind::constant;
};

/// Takes the graph's initializers, and tells the weights from the rest, which an ONNX file does
/// not. What an exporter stored once because it was equal comes apart again, unless it is known
/// to be `tied`. That edits the nodes.
std::vector<Initial> take_initializers(Graph& graph, const Names& trainable, const Names& tied,
                                       Names& notes);

}  // namespace oarlock::onnx
