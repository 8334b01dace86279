#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "oarlock/variable.h"

namespace oarlock::fine_tune {

/// What the numbers of an output mean.
struct Scores {
  enum class Scale : std::uint8_t { logits, probabilities, log_probabilities };
  Scale scale = Scale::logits;
  /// The probabilities have a fixed sum, as those of a softmax do and those of a sigmoid do not.
  bool exclusive = false;
  /// The axis along which they have it, if that is one axis and not the batch's.
  std::optional<std::int64_t> class_axis;

  /// The op that gives such numbers: "Softmax", "LogSoftmax", "Sigmoid", "LogSigmoid", or "".
  std::string activation() const;
};

/// Exporters write probabilities in too many ways to match them all. So this runs the ops that
/// follow the last layers on random numbers, small and huge, and judges by the results:
///
/// - never negative, and with a fixed sum: the probabilities of exclusive classes;
/// - otherwise always within [0, 1], after an exponential or a clip: independent probabilities;
/// - never positive, and one of these after `exp`: their logarithms.
Scores scores_of(const Variable& output);

}  // namespace oarlock::fine_tune
