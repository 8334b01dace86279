#pragma once

#include "oarlock/variable.h"

/// ONNX has no op for a standard deviation, a distance or logsigmoid, so exporters write them out
/// in steps that are not finite everywhere, although the framework's own function is. These
/// converters look at how their operand was built, and restore the finite function.
namespace oarlock::onnx {

/// Has the gradient 0 at the zero of a norm. Any other root keeps its infinite slope.
Variable stable_pow(const Variable& base, double exponent);
Variable stable_sqrt(const Operand& x);

/// Does not overflow for the logarithm of a sigmoid, or of a sum of two exponentials.
Variable stable_log(const Operand& x);

}  // namespace oarlock::onnx
