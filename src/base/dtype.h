#pragma once

#include <cstdint>

#include "base/error.h"
#include "oarlock/dtype.h"

namespace oarlock {

/// Calls `visit` with a zero of the C++ type that stores `dtype`.
template <class Visit>
decltype(auto) visit_dtype(DType dtype, Visit&& visit) {
  switch (dtype) {
    case float32:
      return visit(float{});
    case float64:
      return visit(double{});
    case int64:
      return visit(std::int64_t{});
    case int32:
      return visit(std::int32_t{});
    case uint8:
      return visit(std::uint8_t{});
    case boolean:
      return visit(bool{});
  }
  throw_internal("unknown dtype");
}

}  // namespace oarlock
