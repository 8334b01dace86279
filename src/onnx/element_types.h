#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "oarlock/dtype.h"

/// ONNX's numbers for element types.
namespace oarlock::onnx {

std::int64_t element_type(DType dtype);
/// The dtype that stores the type, if there is one.
std::optional<DType> stored_dtype(std::int64_t element_type);
/// The dtype that an imported graph computes it in: float32 for the 16-bit floats.
DType computed_dtype(std::int64_t element_type);
std::string element_type_name(std::int64_t element_type);

}  // namespace oarlock::onnx
