#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace oarlock::optimizer {

/// How a value changes when two batches are joined.
enum class Level : std::uint8_t {
  constant,    ///< it stays the same
  per_sample,  ///< the entries of both batches are joined
  total,       ///< it is a sum over the samples, so the two values add up
  other,
};

/// Why the loss of a large batch does not follow from those of its parts, and the op to blame.
struct Problem {
  const char* text = nullptr;
  const ir::Node* node = nullptr;
};

/// A value is something of `level`, which may be divided by a count. A mean is a divided total.
struct Form {
  Level level = Level::other;
  bool divided = false;
  /// It also has the batch's size as a factor, as `mask / mean(mask)` has, until a mean cancels it.
  bool times_size = false;
  /// The counts that it was divided or multiplied by, which are taken to be in proportion.
  ir::ValueIds counts;
  /// The numerator and the denominator of each division by a count.
  std::vector<std::pair<ir::ValueId, ir::ValueId>> divisions;
  /// It is a total with a constant added, so it no longer adds up over batches.
  bool shifted = false;
  /// Why the level is `other`. At any other level, it names a factor that might be a count.
  Problem problem;
  /// How many elements the latest run of sums has added up into each of its own.
  Dim terms = 1;

  bool plain(Level wanted) const { return level == wanted && !divided; }
  bool is_unreduced() const { return plain(Level::constant) || plain(Level::per_sample); }
};

/// The forms of a loss and of all that it depends on.
struct LossForms {
  /// Those nodes, in program order. The pointers stay valid while nodes are only appended.
  std::vector<const ir::Node*> nodes;
  /// By value.
  std::vector<Form> forms;
  Dim batch_size;
  /// What keeps the loss itself from being merged exactly, if anything.
  Problem problem;
};

/// The graph must have no fused nodes.
LossForms analyse_loss(const ir::Graph& graph, ir::ValueId loss);

}  // namespace oarlock::optimizer
