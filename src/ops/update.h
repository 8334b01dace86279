#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// Optimizer updates. The first input is the learning rate, a scalar of the parameters' dtype. Then
// come one or more groups, one for each parameter; the outputs are each group's new values, less
// the gradient. Each first adds `l2 * p` to the gradient. A last input may follow the groups: a
// bool scalar, the condition. Where it is false, every output is the old value.

/// sgd_update(rate, (p, g)...) {l2} -> (p)...: p -= rate * g.
extern const ir::OpDef kSgdUpdate;
/// momentum_update(rate, (p, g, velocity)...) {momentum, nesterov, l2} -> (p, velocity)...:
/// velocity = momentum * velocity + g, then p -= rate * (nesterov ? g + momentum * velocity
/// : velocity).
extern const ir::OpDef kMomentumUpdate;
/// adam_update(rate, (p, g, m, v, t)...) {beta1, beta2, epsilon, l2, decay} -> (p, m, v, t)...:
/// t, an int64 scalar, goes up by one; m and v are the moving averages of g and g²; then
///   p = p * (1 - rate * decay) - rate * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon).
/// Each parameter has its own t, so that one that is unfrozen later starts from its first step.
extern const ir::OpDef kAdamUpdate;

/// The inputs in each group of an update op.
std::size_t update_group_size(const ir::OpDef& op);
/// Whether an update op with this many inputs ends in a condition.
bool is_conditional_update(const ir::OpDef& op, std::size_t inputs);

}  // namespace oarlock::ops
