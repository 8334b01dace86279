#pragma once

#include <vector>

#include "ir/graph.h"

namespace oarlock::optimizer {

/// Whether two values are computed in the same way, as the label counts of two heads are.
bool same_value(const ir::Graph& graph, ir::ValueId first, ir::ValueId second);

/// A denominator such as `2 * max(count, 1)`, taken apart into its count and the steps after it:
/// constant factors, and guards that keep it from being zero.
class Denominator {
 public:
  /// The count itself.
  Denominator() = default;
  Denominator(const ir::Graph& graph, ir::ValueId value);

  ir::ValueId count() const { return count_; }
  bool is_guarded() const;
  /// Its value for another count, in the current program.
  Variable of(const Variable& count) const;
  /// A count as the guards leave it, without the constant factors.
  double guarded(double count) const;
  /// Its value without the guards.
  Variable unguarded(const Variable& count) const;

 private:
  enum class Kind : std::uint8_t { times, plus, at_least, if_zero };
  struct Step {
    Kind kind;
    double number;
  };

  /// Records the step and returns its operand, or kNone if the node is no such step.
  ir::ValueId take_step(const ir::Graph& graph, const ir::Node& node);
  ir::ValueId take_choice(const ir::Graph& graph, const ir::ValueIds& in);

  ir::ValueId count_ = ir::kNone;
  /// From the count outwards.
  std::vector<Step> steps_;
};

}  // namespace oarlock::optimizer
