#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "oarlock/checkpoint.h"
#include "oarlock/fine_tune.h"
#include "onnx/export/original.h"

namespace oarlock::fine_tune {

/// An ONNX file, imported as far as the options need it.
struct ImportedFile {
  /// With each of the file's outputs that can be imported, or else with the cut alone.
  onnx::Network graph;
  /// The names of all the file's outputs.
  std::vector<std::string> outputs;
  /// The first of those that holds floats. It is trained unless the options name another value.
  std::string first_scores;
  /// For the outputs that an export cannot take from `graph`.
  onnx::CopiedNodes copied;
  /// What the file calls its classes, unless it just numbers them from 0.
  std::vector<std::string> class_labels;
};

/// What a checkpoint of Oarlock's has trained, although `graph` takes it for a constant or ties it
/// to another weight.
std::vector<std::string> trained_besides(const onnx::Network& graph, const Checkpoint& weights);

ImportedFile import_file(const std::filesystem::path& path, const Options& options);

}  // namespace oarlock::fine_tune
