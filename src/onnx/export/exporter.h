#pragma once

#include "onnx/export/eval_graph.h"
#include "onnx/file.h"

namespace oarlock::onnx {

/// The graph in ONNX's ops, with the current weights. Refuses weights that have diverged.
File exported(const EvalGraph& model);

}  // namespace oarlock::onnx
