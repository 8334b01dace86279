#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace oarlock::optimizer {

/// Finds the batch, which is the first axis of the feeds, in the values of a graph. A free batch
/// size shows in their shapes. A fixed one is a number like any other, and has to be followed.
class BatchAxis {
 public:
  /// `nodes` are in program order.
  BatchAxis(const ir::Graph& graph, const std::vector<const ir::Node*>& nodes);

  const Dim& size() const { return size_; }
  bool is_free() const { return !symbols_.empty(); }

  /// Whether a size changes with a free batch size.
  bool affects(const Dim& size) const { return for_twice_the_batch(size) != size; }
  /// Whether it is a multiple of a free batch size.
  bool scales(const Dim& size) const {
    return affects(size) && for_twice_the_batch(size) == size * 2;
  }

  /// Whether two sizes are the same, or the ops require them to be.
  bool are_equal(const Dim& first, const Dim& second) const;
  /// Whether an axis of this size can hold equally much of each sample.
  bool fits_into(const Dim& size) const;

  /// Whether the samples lie along this axis of a value that has an entry for each.
  bool lies_along(ir::ValueId value, std::int64_t axis) const;
  /// Whether the op mixes the samples in its first input, or drops some. Sums, matrix products and
  /// gathers are left to the caller.
  bool is_crossed_by(const ir::Node& node) const;
  /// Notes where `output` has the samples that `node` takes from `input`.
  void follow(const ir::Node& node, ir::ValueId input, ir::ValueId output);

 private:
  bool is_cut_by(const ir::Node& node, std::int64_t axis) const;
  bool has_no_axis_left(const ir::Node& node) const;
  Dim for_twice_the_batch(const Dim& size) const;
  std::int64_t moved_axis(const ir::Node& node, ir::ValueId input, const Shape& to) const;

  const ir::Graph& graph_;
  Dim size_ = 1;
  std::set<std::string> symbols_;
  std::vector<std::pair<Dim, Dim>> equal_sizes_;
  /// By value, for a fixed batch size.
  std::vector<std::int64_t> axes_;
};

}  // namespace oarlock::optimizer
