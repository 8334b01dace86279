#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/variable.h"

namespace oarlock::train {

/// The axis of `scores` that the loss treats as the classes. That is the axis along which the loss
/// takes a cross-entropy or a softmax, or gathers the label's score. Shapes alone cannot tell if
/// there are as many positions as classes, or if the labels are one-hot.
std::optional<std::int64_t> class_axis_of_loss(const Variable& scores);

}  // namespace oarlock::train
