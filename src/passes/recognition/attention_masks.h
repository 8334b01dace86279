#pragma once

#include <vector>

#include "ir/graph.h"

namespace oarlock::passes {

/// The masks between the product and the softmax of a written-out attention, in the terms of the
/// `attention` op: a causal flag, and one additive mask.
///
/// The scores are taken to be finite, and to lie so much closer together than 10,000 that a mask of
/// -10,000 or less leaves a key no weight beside one that is not masked.
class AttentionMasks {
 public:
  explicit AttentionMasks(ir::Graph& graph) : graph_(&graph) {}

  // The steps, in the order in which the scores go through them.

  /// scores + sign * mask.
  void add(ir::ValueId mask, double sign);
  /// The scores where `condition` equals `keeps`, and `fill` elsewhere.
  void select(ir::ValueId condition, bool keeps, double fill);
  /// scores * factor, which is positive.
  void scale(double factor);

  bool empty() const { return masks_.empty(); }
  /// The values that `emit` may read.
  ir::ValueIds values() const;
  /// Why the op cannot give the same result, or null.
  const char* objection() const;

  struct Operands {
    bool causal = false;
    /// Undefined if there is nothing to add.
    Variable additive;
    /// If defined, the queries where it is false must be zeroed. A finite fill has replaced all
    /// their scores, so their weights depend on neither queries nor keys.
    Variable rows_with_scores;
  };
  Operands emit(DType dtype) const;

 private:
  struct Mask {
    ir::ValueId value = ir::kNone;
    bool selects = false;
    bool keeps = true;
    /// The fill of a selection, or the factor of an added mask.
    double number = 1;
  };

  /// What a mask that touches only the keys after each query makes of them; 0 for any other mask.
  double future_score(const Mask& mask) const;
  bool only_causal() const;
  bool has_finite_fill() const;

  ir::Graph* graph_;
  std::vector<Mask> masks_;
};

}  // namespace oarlock::passes
