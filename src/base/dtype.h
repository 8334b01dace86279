#pragma once

#include <cstdint>

#include "base/error.h"
#include "oarlock/dtype.h"

namespace oarlock {

/// Whether `T` stores a floating dtype, the 16-bit ones included.
template <class T>
inline constexpr bool kIsFloating = !std::is_integral_v<T>;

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
    case bfloat16:
      return visit(BFloat16{});
    case float16:
      return visit(Float16{});
  }
  throw_internal("unknown dtype");
}

}  // namespace oarlock
