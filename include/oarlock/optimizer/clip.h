#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "oarlock/backward.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

/// Changes the gradients before weight decay and the update. An optimizer gives it those of the
/// parameters with `need_clip`, and expects as many back, in order.
using GradientClip = std::function<Variables(const Variables& gradients)>;

/// Into [min, max]. `min` is `-max` if not given.
GradientClip ClipGradByValue(double max, std::optional<double> min = {});
/// Scales each gradient down to an L2 norm of at most `clip_norm`.
GradientClip ClipGradByNorm(double clip_norm);
/// Scales all gradients by one factor, down to a joint L2 norm of at most `clip_norm`.
GradientClip ClipGradByGlobalNorm(double clip_norm);

}  // namespace oarlock::nn

OARLOCK_API_END
