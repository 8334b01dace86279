#pragma once

#include <optional>
#include <vector>

#include "oarlock/parameter.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

struct ParameterGradient {
  Parameter parameter;
  Variable gradient;
};

/// Adds the gradient of `loss`, which has one element, to its program. Returns it for each
/// trainable parameter that the loss depends on: of `parameters`, or of the whole program. The
/// gradient of a variable `x` is named `x@GRAD`. No gradient flows through or to `no_grad`.
std::vector<ParameterGradient> append_backward(
    const Variable& loss, const std::optional<std::vector<Parameter>>& parameters = {},
    const Variables& no_grad = {}, CallSite = {});

/// The gradient of the sum of `targets` by each of `inputs`; undefined where none reaches it.
/// `target_gradients` weight the targets. The results can be differentiated again.
Variables gradients(const Variables& targets, const Variables& inputs,
                    const Variables& target_gradients = {}, const Variables& no_grad = {},
                    CallSite = {});

}  // namespace oarlock

OARLOCK_API_END
