#pragma once

#include "onnx/import/weights/evidence.h"
#include "onnx/import/weights/roles.h"

namespace oarlock::onnx {

/// For each float initializer whose name the exporter made up, its name in the module, where the
/// file shows that. No two are equal, and none is a name that the file uses for something else, so
/// a name means one value whichever kind it is.
std::map<std::string, std::string> module_names(const Graph& graph, Exporter exporter,
                                                const Roles& roles, const Findings& findings);

}  // namespace oarlock::onnx
