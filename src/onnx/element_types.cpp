#include "onnx/element_types.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace oarlock::onnx {
namespace {

struct ElementType {
  const char* name;
  std::optional<DType> dtype;
};

constexpr std::array<ElementType, 27> kElementTypes = {{{"no type"},
                                                        {"float32", float32},
                                                        {"uint8", uint8},
                                                        {"int8"},
                                                        {"uint16"},
                                                        {"int16"},
                                                        {"int32", int32},
                                                        {"int64", int64},
                                                        {"string"},
                                                        {"bool", boolean},
                                                        {"float16", float16},
                                                        {"float64", float64},
                                                        {"uint32"},
                                                        {"uint64"},
                                                        {"complex64"},
                                                        {"complex128"},
                                                        {"bfloat16", bfloat16},
                                                        {"float8e4m3fn"},
                                                        {"float8e4m3fnuz"},
                                                        {"float8e5m2"},
                                                        {"float8e5m2fnuz"},
                                                        {"uint4"},
                                                        {"int4"},
                                                        {"float4e2m1"},
                                                        {"float8e8m0"},
                                                        {"uint2"},
                                                        {"int2"}}};

bool is_listed(std::int64_t type) { return type >= 0 && type < std::ssize(kElementTypes); }

}  // namespace

std::int64_t element_type(DType dtype) {
  return std::ranges::find(kElementTypes, std::optional(dtype), &ElementType::dtype) -
         kElementTypes.begin();
}

std::optional<DType> stored_dtype(std::int64_t element_type) {
  return is_listed(element_type) ? kElementTypes[element_type].dtype : std::nullopt;
}

DType computed_dtype(std::int64_t element_type) {
  const std::optional<DType> dtype = stored_dtype(element_type);
  if (!dtype) fail("{} is not supported", element_type_name(element_type));
  return is_half(*dtype) ? float32 : *dtype;
}

std::string element_type_name(std::int64_t element_type) {
  if (is_listed(element_type)) return kElementTypes[element_type].name;
  return fmt::format("ONNX's element type {}", element_type);
}

}  // namespace oarlock::onnx
