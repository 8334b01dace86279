#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fine_tune/losses.h"
#include "fine_tune/scores.h"
#include "oarlock/fine_tune.h"

namespace oarlock::fine_tune {

/// A loaded graph with the end that the options ask for. Both layers share their weights.
struct Ending {
  /// For the loss.
  nn::AnyLayer trained;
  /// For the export.
  nn::AnyLayer shipped;
  /// The names of what `shipped` gives.
  std::vector<std::string> output_names;
  /// Of the file's values that `trained` needs.
  std::vector<onnx::Verdict> verdicts;
  /// The trained output of `shipped` is this function of the logits that `trained` gives.
  std::string activation;
  ClassAxis class_axis;
};

/// The value of the graph that the options start from.
struct TrainedValue {
  std::string value;
  /// The name of the output that it becomes.
  std::string output;
  Scores scores;
};

/// Builds the graph up to the value, into a program of its own.
Variable built(const onnx::Network& graph, const std::string& value);

/// `options.loss` must be settled.
Ending make_ending(const onnx::Network& graph, const TrainedValue& target, const Options& options,
                   std::vector<std::string>& notes);

}  // namespace oarlock::fine_tune
