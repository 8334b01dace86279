#pragma once

#include "passes/recognition/recognition.h"

namespace oarlock::passes {

/// The GELU around `curve`, if that is its erf or its tanh.
Alternatives match_gelu(ir::Graph& graph, const ir::Readers& readers, ir::NodeId curve);

/// The layer norm or RMS norm around `root`, if that is its sqrt or its rsqrt.
Alternatives match_row_norm(ir::Graph& graph, const ir::Readers& readers, ir::NodeId root);

}  // namespace oarlock::passes
