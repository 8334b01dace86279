#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace oarlock {

/// Element types. float64 runs on plain loops, and exists for gradient checks.
enum class DType : std::uint8_t { float32, float64, int64, int32, uint8, boolean };

inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType int64 = DType::int64;
inline constexpr DType int32 = DType::int32;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType boolean = DType::boolean;

std::size_t size_of(DType dtype);
bool is_floating(DType dtype);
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
  } else {
    static_assert(std::is_same_v<T, bool>, "no DType holds this C++ type");
    return boolean;
  }
}

}  // namespace oarlock
