#pragma once

#include "fuzz/mutator.h"
#include "oarlock/onnx/load.h"

namespace oarlock::fuzz {

/// From a line in the notation that onnx_seeds.cpp describes, or from protobuf's text format.
std::string onnx_of_line(const std::string& line);
std::string onnx_of_text(const std::string& text);

/// Small models, which between them have every op that can be imported.
Files onnx_seeds();
/// The op of a model's last node, with its domain. A network shows neither that domain nor an op
/// that was written out as others.
std::string last_op_of(const std::string& bytes);

/// Calls the network on feeds in the current program.
Variables call_on_feeds(const onnx::Network& network);
/// Plans the network with its gradients, and runs it if it is small.
void plan_and_run(const onnx::Network& network);

}  // namespace oarlock::fuzz
