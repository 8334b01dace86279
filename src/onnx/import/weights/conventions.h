#pragma once

#include <string>

#include "onnx/import/weights/evidence.h"

/// What each exporter's names mean.
namespace oarlock::onnx {

Exporter exporter_of(const File& file);

/// What a name says of its value.
enum class Naming : std::uint8_t {
  nothing,
  /// A framework's own name for a parameter.
  parameter,
  /// It was computed in a Keras layer, whose arrays all come from its weights.
  layer_part,
  /// The member of a PyTorch module, which may be a parameter or a buffer.
  member,
  /// Such a member, called as buffers usually are.
  buffer,
  /// It belongs to a step that was fitted to the data, and that no optimizer changes.
  preprocessing,
  /// A number or an array in the model's code, or one that the exporter made up.
  literal,
};

Naming naming_of(const std::string& name, Exporter exporter);

/// Such as `conv2d_0.w_0`.
bool is_paddle_parameter(const std::string& name);

/// Whether an exporter made the name up for a value that it folded.
bool is_folded(const std::string& name);

/// Such as `encoder.layer.0.query` for the node `/encoder/layer.0/query/MatMul` of PyTorch's older
/// exporter. Empty for a node outside of any submodule, or with another kind of name.
std::string module_of(const Node& node);

/// The name without a number at its end: "fc" for "fc_1".
std::string unnumbered(const std::string& name);

/// What follows the last `separator`.
std::string last_part(const std::string& name, char separator = '.');

}  // namespace oarlock::onnx
