#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// Element types. float64 runs on plain loops, and exists for gradient checks.
enum class DType : std::uint8_t {
  float32,
  float64,
  int64,
  int32,
  uint8,
  boolean,
  bfloat16,
  float16
};

inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType int64 = DType::int64;
inline constexpr DType int32 = DType::int32;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType boolean = DType::boolean;
inline constexpr DType bfloat16 = DType::bfloat16;
inline constexpr DType float16 = DType::float16;

/// An element of a 16-bit tensor. It has no arithmetic of its own: it widens to float, exactly.
template <int kFractionBits>
struct Half {
  Half() = default;
  /// Rounds to nearest, ties to even. What is too large becomes an infinity.
  explicit Half(double value);
  operator float() const;

  std::uint16_t bits;
};

using BFloat16 = Half<7>;
using Float16 = Half<10>;
extern template struct Half<7>;
extern template struct Half<10>;

std::size_t size_of(DType dtype);
bool is_floating(DType dtype);
/// bfloat16 or float16.
bool is_half(DType dtype);
bool is_integer(DType dtype);

/// NumPy's name: "float32", "bool".
std::string_view to_string(DType dtype);
DType parse_dtype(std::string_view name);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return float64;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return int64;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return int32;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return uint8;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bfloat16;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return float16;
  } else {
    static_assert(std::is_same_v<T, bool>, "no DType holds this C++ type");
    return boolean;
  }
}

}  // namespace oarlock

OARLOCK_API_END
