#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace oarlock::optimizer {

/// The size of the batch, which is the first axis of the feeds. It is free if it is a symbol, and
/// fixed if it is a number.
class BatchSize {
 public:
  BatchSize(const ir::Graph& graph, const std::vector<const ir::Node*>& nodes);

  const Dim& size() const { return size_; }
  bool is_free() const { return !symbols_.empty(); }

  /// Whether a size changes with a free batch size.
  bool affects(const Dim& size) const { return for_twice_the_batch(size) != size; }
  /// Whether an axis of this size can hold equally much of each sample.
  bool divides(const Dim& size) const;
  /// Whether this is the first size of a feed.
  bool leads_a_feed(const Dim& size) const;
  /// Whether two sizes are the same, or the ops require them to be.
  bool are_equal(const Dim& first, const Dim& second) const;

  /// Each feed has symbols of its own, so equal sizes may be written differently. This gives all
  /// batch sizes one symbol, and all other free sizes another.
  Dim canonical(const Dim& size) const;
  Shape canonical(Shape shape) const;

 private:
  Dim for_twice_the_batch(const Dim& size) const;

  Dim size_ = 1;
  Shape leading_;
  std::set<std::string> symbols_;
  std::vector<std::pair<Dim, Dim>> equal_sizes_;
};

}  // namespace oarlock::optimizer
