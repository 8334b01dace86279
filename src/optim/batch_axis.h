#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/axis_rule.h"
#include "optim/batch_size.h"

namespace oarlock::optimizer {

/// What has become of the samples in one value.
struct Samples {
  enum class Kind : std::uint8_t {
    none,    ///< it has no axis for them
    apart,   ///< each sample has entries of its own, along `axis`
    summed,  ///< the op that made it has added them up
    mixed,   ///< that op has combined them in another way, or dropped some
  };
  Kind kind = Kind::none;
  /// -1 in a value of rank 0, which only a batch of 1 allows.
  std::int64_t axis = 0;
  /// As in ir::SubAxis, and in canonical sizes. It is missing where the graph does not show how the
  /// samples share the axis, as in a fed list of edges.
  std::optional<Dim> outer;

  bool are(Kind wanted) const { return kind == wanted; }
};

/// How one node meets the samples.
struct BatchUse {
  /// The factor of the op's axis rule that the samples lie along, if any.
  std::optional<ir::Factor> factor;
  /// Their `outer` within that factor.
  std::optional<Dim> outer;
  /// It gathers or scatters along the batch, so its indices decide whether samples mix.
  bool indexes_batch = false;
};

/// Whether the node is a gather or a scatter. Operand 1 then indexes the "axis" of operand 0.
bool is_indexing(const ir::Node& node);

/// Follows the samples from the feeds through a graph, by the ops' axis rules.
class BatchAxis {
 public:
  BatchAxis(const ir::Graph& graph, const BatchSize& batch)
      : graph_(graph), batch_(batch), samples_(graph.values.size()) {}

  /// Call it for each node, in program order. `has_positional_indices` says that the node is
  /// indexing, and that its indices depend on the samples' positions in the batch.
  BatchUse follow(const ir::Node& node, bool has_positional_indices);

  const Samples& operator[](ir::ValueId value) const { return samples_[value]; }

 private:
  const Shape& shape(ir::ValueId value) const { return graph_.type(value).shape; }
  Dim count() const { return batch_.canonical(batch_.size()); }
  bool is_batch_of_one() const { return batch_.size() == 1; }

  Samples on_axis(ir::ValueId value, std::int64_t axis) const;
  Samples of_feed(ir::ValueId feed) const;
  Samples checked_against_shape(const Samples& found, ir::ValueId value) const;
  std::vector<std::size_t> carriers(const ir::Node& node) const;
  bool agree(const ir::Node& node, const ir::AxisRule& rule,
             const std::vector<std::size_t>& operands) const;
  Samples by_factor(const ir::Node& node, const BatchUse& use, std::size_t result) const;
  Samples without_factor(const ir::Node& node, const ir::AxisRule& rule, std::size_t operand,
                         ir::ValueId result) const;
  std::optional<std::int64_t> axis_of_only_sample(const ir::Node& node, const ir::AxisRule& rule,
                                                  std::size_t operand, ir::ValueId result) const;

  bool indexes_batch(const ir::Node& node, const ir::AxisRule& rule, bool by_position) const;
  Samples after_indexing(const ir::Node& node, const ir::AxisRule& rule) const;
  Samples after_reshape(ir::ValueId operand, ir::ValueId result) const;
  Samples after_concat_or_split(const ir::Node& node, std::size_t operand,
                                ir::ValueId result) const;
  Samples after_slice(const ir::Node& node) const;
  std::optional<Dim> block_size(ir::ValueId value) const;

  const ir::Graph& graph_;
  const BatchSize& batch_;
  std::vector<Samples> samples_;
};

}  // namespace oarlock::optimizer
