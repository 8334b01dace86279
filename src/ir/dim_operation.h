#pragma once

#include <cstdint>

#include "oarlock/dim.h"

namespace oarlock {

/// One step of the arithmetic that gives a size.
struct DimOperation {
  enum class Kind : std::uint8_t { sum, product, quotient, min, max };
  Kind kind = Kind::sum;
  Dim left;
  Dim right;
};

/// For a size that is neither a number nor a lone symbol.
DimOperation last_operation(const Dim& dim);

}  // namespace oarlock
