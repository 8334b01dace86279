#include "oarlock/optimizer/clip.h"

#include <cmath>

#include "base/error.h"
#include "oarlock/ops.h"
#include "optim/ready_clip.h"

namespace oarlock::nn {
namespace {

void check_norm(double clip_norm) {
  if (!(clip_norm > 0) || std::isinf(clip_norm)) {
    fail("the norm to clip gradients to must be positive and finite, not {}", clip_norm);
  }
}

Variables clip_jointly(const Variables& gradients, double clip_norm) {
  if (gradients.empty()) return {};
  Variables squares;
  for (const Variable& gradient : gradients) squares.push_back(sum(square(gradient)));
  const Variable factor = clip_norm / maximum(sqrt(add_n(squares)), clip_norm);
  Variables clipped;
  for (const Variable& gradient : gradients) {
    clipped.push_back(gradient * cast(factor, gradient.dtype()));
  }
  return clipped;
}

GradientClip clip_each(std::function<Variable(const Variable&)> change) {
  return [change = std::move(change)](const Variables& gradients) {
    Variables clipped;
    for (const Variable& gradient : gradients) clipped.push_back(change(gradient));
    return clipped;
  };
}

}  // namespace

GradientClip ClipGradByValue(double max, std::optional<double> min) {
  const double low = min.value_or(-max);
  if (!(low <= max)) fail("ClipGradByValue: min ({}) must not be above max ({})", low, max);
  return ReadyClip{fmt::format("values from {} to {}", low, max),
                   clip_each([=](const Variable& gradient) { return clip(gradient, low, max); })};
}

GradientClip ClipGradByNorm(double clip_norm) {
  check_norm(clip_norm);
  return ReadyClip{fmt::format("norm {}", clip_norm), clip_each([=](const Variable& gradient) {
                     return clip_jointly({gradient}, clip_norm)[0];
                   })};
}

GradientClip ClipGradByGlobalNorm(double clip_norm) {
  check_norm(clip_norm);
  return ReadyClip{fmt::format("global norm {}", clip_norm),
                   [=](const Variables& gradients) { return clip_jointly(gradients, clip_norm); }};
}

}  // namespace oarlock::nn
