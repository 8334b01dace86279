#pragma once

#include <optional>
#include <string>

#include "oarlock/model.h"

namespace oarlock::fine_tune {

/// What the graph shows of where its output has the classes.
struct ClassAxis {
  std::optional<std::int64_t> likely;
  /// A Softmax runs along it, so no other will do.
  bool certain = false;
};

struct Scored {
  /// With the classes last.
  Variable scores;
  /// Class numbers without that axis, or probabilities with it.
  Variable labels;
};

/// The classes are on the last axis or on axis 1, as the labels' shape says.
Scored with_classes_last(Variable scores, Variable labels, const ClassAxis& hint);

/// The inverse of `labels_for`.
std::string loss_for(io::Labels labels);

PrepareOptions preparation(const std::string& loss, const ClassAxis& hint);

}  // namespace oarlock::fine_tune
