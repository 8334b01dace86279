#pragma once

#include <string>

#include "oarlock/optimizer/clip.h"

namespace oarlock::nn {

/// What the library's own `GradientClip`s hold, so that one can be told from another.
struct ReadyClip {
  std::string description;
  GradientClip clip;

  Variables operator()(const Variables& gradients) const { return clip(gradients); }
};

}  // namespace oarlock::nn
