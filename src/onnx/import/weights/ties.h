#pragma once

#include "onnx/import/weights/evidence.h"
#include "onnx/import/weights/torch_notes.h"

namespace oarlock::onnx {

/// PyTorch's exporters fold a parameter once for each use, and then merge whatever is equal. Where
/// the file still shows which uses were of one parameter, they read one initializer again, and the
/// others an Identity of it. What is named in `apart` is tied by no guess. Returns the values of
/// one number throughout that are sure to be one weight.
NameSet restore_ties(Graph& graph, const TorchNotes& notes, const Names& apart, Findings& findings);

}  // namespace oarlock::onnx
