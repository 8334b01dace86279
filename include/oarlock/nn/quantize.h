#pragma once

#include <cstdint>
#include <string>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {
class Parameter;
}  // namespace oarlock

namespace oarlock::nn {

enum class Quantization : std::uint8_t { none, int8, int4 };

/// "int8" or "int4", or "" for none.
Quantization parse_quantization(const std::string& name);

/// Rounds a frozen matrix, and stores it in so many bits, with a scale for each short block along
/// `axis`. That should be the axis that its products sum over. It stays a float32 parameter, whose
/// value is the rounded one. A step that writes it widens it again. NaN or infinity is an error.
void quantize(const Parameter& matrix, Quantization format, std::int64_t axis);

}  // namespace oarlock::nn

OARLOCK_API_END
