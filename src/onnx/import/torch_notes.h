#pragma once

#include <onnx/onnx_pb.h>

#include "onnx/import/ties.h"

namespace oarlock::onnx {

/// Reads the notes of PyTorch's newer exporter. `buffers` gets the values that it notes as buffers,
/// or as folded from no parameter.
ParameterNotes read_torch_notes(const ::onnx::GraphProto& graph, Names& buffers);

}  // namespace oarlock::onnx
