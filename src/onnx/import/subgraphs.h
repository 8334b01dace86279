#pragma once

#include "onnx/file.h"

namespace oarlock::onnx {

/// Removes the need to think about scopes. Afterwards every name is unique in the file, and the
/// initializers and Constant nodes of subgraphs lie in the main graph, where they can be trained.
/// A loop's body reads a state that it never changes under its outer name.
void hoist_from_subgraphs(File& file);

}  // namespace oarlock::onnx
