#pragma once

#include <string>
#include <vector>

#include "fine_tune/losses.h"
#include "oarlock/fine_tune.h"

namespace oarlock::fine_tune {

/// A loaded graph with the end that the options ask for. Both layers have the same weights.
struct Ending {
  /// For the loss.
  nn::AnyLayer trained;
  /// For the export.
  nn::AnyLayer shipped;
  /// What `shipped` applies after `trained`.
  std::string activation;
  ClassAxis class_axis;
};

/// The "Softmax", "LogSoftmax" or "Sigmoid" that gives the value, or "".
std::string activation_of(const onnx::Network& graph, const std::string& value);

/// `options.loss` must be settled.
Ending make_ending(const onnx::Network& graph, const Options& options,
                   std::vector<std::string>& notes);

}  // namespace oarlock::fine_tune
