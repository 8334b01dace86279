#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "oarlock/dim.h"
#include "onnx/file.h"

namespace oarlock::onnx {

using Names = std::vector<std::string>;
using Attributes = std::map<std::string, Attribute>;

/// Appends ONNX nodes to a graph. Each function returns the name of its result.
class GraphWriter {
 public:
  /// `wanted` if no value has that name yet, or else `wanted` with a number.
  std::string claim(const std::string& wanted);
  /// Made-up names start with this, so that they show where they belong.
  void set_stem(const std::string& stem) { stem_ = stem; }

  /// Sizes are later read from the first input that has them.
  void add_input(const std::string& name, DType dtype, const Shape& shape);
  /// The name must have been claimed.
  void add_output(const std::string& name, const std::string& value, DType dtype,
                  const Shape& shape);
  void add_initializer(const std::string& name, const Tensor& value);

  std::string add(const std::string& op, const Names& inputs, Attributes attributes = {});
  Names add_many(const std::string& op, const Names& inputs, std::size_t outputs,
                 Attributes attributes = {});
  /// Renames the result of the latest node, if it is `value` and nothing else has seen it.
  std::string label(const std::string& value, const std::string& name);

  /// A Constant node: unlike an initializer, nobody takes it for a weight.
  std::string constant(const Tensor& value);
  std::string number(double value, DType dtype);
  std::string integers(const Ints& values);
  /// An int64 vector, and an int64 scalar, computed from the shapes of the inputs.
  std::string sizes(const Shape& shape);
  std::string size(const Dim& dim);

  std::string cast(const std::string& value, DType to);

  /// Without the nodes and initializers that no output needs.
  Graph finish();

 private:
  std::string compute_size(const Dim& dim);
  /// ONNX's Div rounds towards zero.
  std::string floor_divide(const std::string& a, const std::string& b);

  struct Axis {
    std::string input;
    std::int64_t position = 0;
  };

  Graph graph_;
  std::string stem_;
  std::set<std::string> taken_;
  std::map<std::string, std::size_t> next_numbers_;
  std::map<std::string, Axis> symbols_;
  /// By their text: the sizes and lists of sizes that have been written.
  std::map<std::string, std::string> written_;
  /// The result of the latest node, unless that is shared.
  std::string renamable_;
};

}  // namespace oarlock::onnx
