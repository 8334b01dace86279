#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oarlock/onnx/load.h"

/// Walks back from a value of an ONNX graph, to find where a new head belongs.
namespace oarlock::fine_tune {

/// What the Softmax, LogSoftmax or Sigmoid that gives the value takes. Else the value itself.
std::string before_activation(const onnx::Network& graph, const std::string& value);

/// The input of the linear layer or 1x1 convolution that gives the value, or "".
std::string input_of_linear(const onnx::Network& graph, const std::string& value);

/// The linear layer's result that sums and products start from, through their first operands. A
/// network for a table ends so: it adds other paths to its last layer, and rescales amounts.
std::string before_rescaling(const onnx::Network& graph, std::string value);

/// The result of the one linear layer that an activation which is written out starts from, or "".
std::string only_logits(const onnx::Network& graph, const std::string& probabilities);

/// Whether the nearest op that has features at all has them on axis 1.
std::optional<bool> has_channels_first(const onnx::Network& graph, std::string value);

/// The graph's outputs that need none of the nodes after `cut` and up to `replaced`.
std::vector<std::string> outputs_apart_from(const onnx::Network& graph, const std::string& cut,
                                            const std::string& replaced);

}  // namespace oarlock::fine_tune
