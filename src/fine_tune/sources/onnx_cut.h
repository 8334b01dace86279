#pragma once

#include <string>

#include "fine_tune/source.h"

/// Decides how much of an ONNX graph is kept under pooling or a new head.
namespace oarlock::fine_tune {

/// The value of the graph that the options start from.
struct TrainedValue {
  std::string value;
  /// The name of the output that it becomes.
  std::string output;
  Scores scores;
  /// Whether Oarlock built the graph for a table.
  bool is_of_table_network = false;
};

/// `options.loss` must be settled.
Body cut_graph(const onnx::Network& graph, const TrainedValue& target, const Options& options,
               Notes& notes);

}  // namespace oarlock::fine_tune
