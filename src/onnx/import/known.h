#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/node.h"
#include "oarlock/tensor.h"

/// Shape arithmetic. Exporters compute shapes with ordinary ops on small tensors, whose elements
/// are therefore followed while the program is built, as numbers or as expressions over free sizes.
namespace oarlock::onnx {

/// A plain float, or else `top / bottom`. The bottom of an integer or a bool is 1.
struct Number {
  Dim top;
  Dim bottom = 1;
  std::optional<double> real;

  /// None if it depends on a free size.
  std::optional<double> value() const;
};

/// The simplest fraction that rounds to this float32, if there is a simple one.
std::optional<Number> as_fraction(double value);

/// A small tensor whose elements are known.
struct Known {
  static constexpr std::int64_t kMostElements = 64;

  /// None for a large tensor.
  static std::optional<Known> of(const Tensor& tensor);
  /// Adds it to the current program.
  Variable variable() const;

  DType dtype = int64;
  Ints shape;
  std::vector<Number> elements;
};

/// Works out small values from the ops that compute them. It serves one program.
class Evaluator {
 public:
  /// Tells it that these are sizes, and so not negative, whatever their form.
  void note_sizes(const Shape& sizes);
  /// None if the value is large, depends on data, or takes an op that sizes have no use for.
  std::optional<Known> evaluate(const Variable& variable);

 private:
  void run(const ir::Graph& graph, const ir::Node& node);

  Shape sizes_;
  std::unordered_map<ir::ValueId, Known> values_;
  std::size_t nodes_seen_ = 0;
};

/// The size in the plainer form that it has if no free size is zero: `min(T, 1)` is 1.
Dim if_not_empty(const Dim& size);

}  // namespace oarlock::onnx
