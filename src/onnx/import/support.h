#pragma once

#include <functional>

#include "oarlock/onnx/load.h"
#include "onnx/import/graph.h"

/// What stands in the way of loading a file, and how far it loads in spite of that.
namespace oarlock::onnx {

/// One error for every op, attribute and type that is not supported. The file has only the nodes
/// that the outputs need, and `needed` the values.
void check_support(const File& file, const NameSet& needed);

/// Runs `load`. If that is refused, `read` gives the file again, and the error gains a value that
/// the graph can be cut at.
Network naming_a_cut(const std::function<Network()>& load, const std::function<File()>& read,
                     const LoadOptions& options);

}  // namespace oarlock::onnx
