#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/op.h"

/// How an op treats each axis. Sharding, freeing an ONNX file's batch size and gradient merge all
/// follow the batch through a graph by these rules.
namespace oarlock::ir {

/// A node as an axis rule sees it.
struct Signature {
  Types in;
  Types out;
  const Attrs& attrs;
};

/// What one operand or result has to do with a factor.
struct AxisUse {
  enum class Kind : std::uint8_t { along, shared, summed, reduced, statistic };
  Kind kind = Kind::shared;
  /// The value's own axis, if it runs along the factor.
  std::optional<std::int64_t> axis;

  friend bool operator==(const AxisUse&, const AxisUse&) = default;
};

/// The value has the factor as this axis, so each part has a slice of it.
constexpr AxisUse along(std::int64_t axis) { return {AxisUse::Kind::along, axis}; }
/// The value lacks the factor and is the same for every part, as a weight is.
inline constexpr AxisUse kShared{AxisUse::Kind::shared};
/// The value is the sum of one term from each part, as the gradient of a weight is.
inline constexpr AxisUse kSummed{AxisUse::Kind::summed};
/// The result is the same reduction of the parts' results, as a maximum is.
inline constexpr AxisUse kReduced{AxisUse::Kind::reduced};
/// The value is a batch statistic. Each part has its own, and is normalised by that.
inline constexpr AxisUse kStatistic{AxisUse::Kind::statistic};

/// An index that the op loops over, like one letter of an einsum. The op can be cut into parts
/// along it, and each part can run alone. In `mk,kn->mn`, the factor k is
/// `{.operands = {along(1), along(0)}, .results = {kSummed}}`.
struct Factor {
  /// A rule may leave shared operands off the end, and may list optional ones that are absent.
  std::vector<AxisUse> operands;
  std::vector<AxisUse> results;
};

/// The op mixes the positions along every axis that is in no factor, as softmax does along its
/// last. An empty rule is therefore always safe.
struct AxisRule {
  std::vector<Factor> factors;
  /// The operands that broadcast against the result, as in NumPy.
  Ints broadcasting;
  /// For an op that takes no further leading axes: the axis of its first result that is the batch.
  std::optional<std::int64_t> batch_axis;
  /// The axis along which the operands, laid end to end, are the results laid end to end.
  std::optional<std::int64_t> concatenated;
  /// The op keeps the elements in row-major order under another shape. See `after_reshape`.
  bool reshapes = false;

  /// The factor that has this axis of an operand or a result. Null if the op mixes the axis.
  const Factor* of_operand(std::size_t operand, std::int64_t axis) const;
  const Factor* of_result(std::size_t result, std::int64_t axis) const;
};

/// The sets of operands in which an op is linear while the other operands stay fixed. An addition
/// has {0, 1}, and a product has {0} and {1}.
struct Linearity {
  std::vector<Ints> operand_sets;
};

/// The op's rule, with an entry in each factor for exactly its operands and results.
AxisRule axis_rule(const OpDef& op, const Signature& signature);
AxisRule axis_rule(const Graph& graph, const Node& node);
Linearity linearity(const OpDef& op, const Signature& signature);
/// Whether the op is linear in all of its operands together.
bool is_linear(const Graph& graph, const Node& node);

// Parts to write rules with.

/// Says that an op has no rule on purpose, so it counts as mixing every axis.
AxisRule no_axis_rule(const Signature& op);
/// Every axis of the result is a factor, and all operands broadcast.
AxisRule elementwise_axes(const Signature& op);
/// Every axis but the `mixed` ones is a factor, and is the same axis in all operands and results.
AxisRule all_axes_but(const Signature& op, const Ints& mixed);
/// The same for an op that works along its attribute "axis".
AxisRule all_but_named_axis(const Signature& op);
/// How `operand` meets an axis of the `result` that it broadcasts to.
AxisUse broadcast_use(const Type& operand, const Type& result, std::int64_t axis);

Linearity linear_in_all(const Signature& op);
/// Linear in either of two operands, as a product is.
Linearity bilinear(const Signature& op);

}  // namespace oarlock::ir
