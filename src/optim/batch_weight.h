#pragma once

#include <string>
#include <vector>

#include "oarlock/variable.h"
#include "optim/denominator.h"

namespace oarlock::optimizer {

/// One mean within a loss.
struct Quotient {
  Variable numerator;
  Variable count;
  Denominator denominator;
};

/// How the loss of one large batch follows from the losses of its parts.
struct LossReduction {
  /// It is their mean, weighted by `counts`. Otherwise it is their sum.
  bool is_mean = true;
  /// What the loss divides by, such as its number of valid labels; at least one for a mean. If
  /// there are several, the rule holds only while they keep their ratios from part to part.
  Variables counts;
  /// If there is one count, how the loss computes its denominator from it.
  Denominator denominator;
  /// Terms whose guards `denominator` does not cover. The rule holds only while each guard leaves
  /// its count as it is, or its numerator is zero.
  std::vector<Quotient> guarded;
  /// Why the rule is only an estimate, and what to do about it. Empty if it is exact.
  std::string problem;
};

/// Analyses a loss of the current program.
LossReduction loss_reduction(const Variable& loss);

/// How much one batch counts when a loss is averaged over several.
struct BatchWeight {
  /// The count of a mean, or else the number of samples. Undefined for a sum over the batch.
  Variable count;
  /// How the loss computes its denominator from the count.
  Denominator denominator;
  /// What the loss adds to a mean with a guarded count, such as a penalty, if anything.
  Variable offset;
};

BatchWeight batch_weight(const Variable& loss);

}  // namespace oarlock::optimizer
