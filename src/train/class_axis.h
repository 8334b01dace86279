#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/variable.h"

namespace oarlock::train {

/// The axis of `scores` that the loss takes for the classes: the one along which the ops that have
/// been built on them take a cross-entropy or a softmax, or pick the label's score. Shapes alone
/// cannot tell where there are as many positions as classes, or where the labels are one-hot.
std::optional<std::int64_t> class_axis_of_loss(const Variable& scores);

}  // namespace oarlock::train
