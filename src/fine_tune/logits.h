#pragma once

#include "fine_tune/scores.h"

namespace oarlock::fine_tune {

/// Logits whose softmax, or with `binary` whose sigmoid, is the probabilities that the output
/// stands for. They are computed from what precedes the output wherever its ops allow, so a
/// probability that rounds to 0 or 1 keeps its loss and its gradient.
Variable logits_of(const Variable& output, const Scores& scores, bool binary);

}  // namespace oarlock::fine_tune
