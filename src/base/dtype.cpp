#include "base/dtype.h"

#include <array>

namespace oarlock {
namespace {

constexpr std::array<std::string_view, 8> kNames = {"float32", "float64", "int64",    "int32",
                                                    "uint8",   "bool",    "bfloat16", "float16"};

}  // namespace

std::size_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) { return sizeof(element); });
}

bool is_floating(DType dtype) { return dtype == float32 || dtype == float64 || is_half(dtype); }

bool is_half(DType dtype) { return dtype == bfloat16 || dtype == float16; }

bool is_integer(DType dtype) { return !is_floating(dtype) && dtype != boolean; }

std::string_view to_string(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  fail(
      "unsupported dtype '{}': use float32, float64, bfloat16, float16, int64, int32, uint8 or "
      "bool",
      name);
}

}  // namespace oarlock
