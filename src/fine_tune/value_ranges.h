#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace oarlock::fine_tune {

/// A symbolic size, as a number.
using SizeOf = std::function<std::int64_t(const Dim&)>;

/// The least and the greatest element of a value. Both occur in it: they are no mere bounds.
struct Extremes {
  double low = 0;
  double high = 0;

  bool is_uniform() const { return low == high; }
};

/// Follows ranges through the ops that models compute positions with: `arange`, or `cumsum` of a
/// mask, and arithmetic on those. Wherever a range could only be estimated, there is none.
class ValueRanges {
 public:
  /// Every element of a feed has its value in `fed`.
  ValueRanges(const ir::Graph& graph, SizeOf size, const std::map<ir::ValueId, double>& fed);

  /// Takes the graph's nodes in their order.
  void add(const ir::Node& node);
  std::optional<Extremes> of(ir::ValueId value) const { return ranges_[value]; }

 private:
  std::optional<Extremes> of_source(const ir::Node& node) const;
  std::optional<Extremes> of_unary(const ir::Node& node, Extremes x) const;
  std::optional<Extremes> of_binary(const ir::Node& node, Extremes a, Extremes b) const;
  /// Whether each element of one operand meets each element of the other, as in `i - j`.
  bool is_outer(const ir::Node& node) const;
  std::int64_t count(ir::ValueId value) const;

  const ir::Graph& graph_;
  SizeOf size_;
  std::vector<std::optional<Extremes>> ranges_;
};

}  // namespace oarlock::fine_tune
