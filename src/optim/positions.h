#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"
#include "optim/batch_axis.h"

namespace oarlock::optimizer {

/// Finds the values that depend on a sample's position in its batch, which changes when batches are
/// joined. A loss may use positions only to find each sample's own entries, as `x[arange(n), y]`
/// does.
class Positions {
 public:
  Positions(const ir::Graph& graph, const BatchSize& batch, const BatchAxis& samples)
      : graph_(graph),
        batch_(batch),
        samples_(samples),
        kinds_(graph.values.size()),
        depends_on_samples_(graph.values.size()) {}

  /// Call it for each node in program order, once `samples` has followed that node.
  void follow(const ir::Node& node, const BatchUse& use);

  /// With a fixed batch size, any `arange` of a fitting length counts until it meets the samples.
  bool affect(ir::ValueId value) const { return kinds_[value] != Kind::none; }
  /// For a gather or a scatter along the batch whose indices depend on positions: whether they lead
  /// from a sample to the entries of another.
  bool lead_to_other_samples(const ir::Node& node) const;

 private:
  enum class Kind : std::uint8_t {
    none,
    own,     ///< each sample's own position
    offset,  ///< that position as one term of a flat index, as in `position * classes + label`
    other,
  };

  Kind of_source(const ir::Node& node) const;
  Kind of_constant(const Tensor& tensor) const;
  Kind of_operand_beside_samples(const ir::Node& node, std::size_t operand,
                                 const BatchUse& use) const;
  Kind of_indexing(const ir::Node& node, const BatchUse& use, const std::vector<Kind>& in) const;
  Kind of_arithmetic(const ir::Node& node, const std::vector<Kind>& in) const;
  Kind of_addition(const ir::Node& node, const std::vector<Kind>& in) const;
  bool is_same_for_all_samples(ir::ValueId value, std::int64_t axis, const Dim& outer) const;
  Dim elements(ir::ValueId value) const { return element_count(graph_.type(value).shape); }

  const ir::Graph& graph_;
  const BatchSize& batch_;
  const BatchAxis& samples_;
  std::vector<Kind> kinds_;
  std::vector<bool> depends_on_samples_;
};

}  // namespace oarlock::optimizer
