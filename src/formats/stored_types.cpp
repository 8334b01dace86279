// A dtype that Oarlock lacks is widened to one that holds all its values. Where there is none, the
// tensor is its flat bytes, so that the file still opens and no parameter takes them by mistake.

#include "formats/stored_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/ints.h"
#include "base/text.h"
#include "formats/limits.h"

namespace oarlock::formats {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <DType kDType>
Tensor in_place(const Tensor& bytes, const Ints& shape) {
  const Tensor view = Tensor::borrow(bytes.data(), shape, kDType, std::make_shared<Tensor>(bytes));
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(kDType) == 0 ? view
                                                                               : view.clone();
}

template <class From, class To>
Tensor converted(const Tensor& bytes, const Ints& shape) {
  const Tensor result = Tensor::uninitialized(shape, dtype_of<To>());
  const auto* next = static_cast<const char*>(bytes.data());
  for (To& element : result.span<To>()) {
    From stored;
    std::memcpy(&stored, next, sizeof stored);
    element = static_cast<To>(stored);
    next += sizeof stored;
  }
  return result;
}

Tensor as_bytes(const Tensor& bytes, const Ints& /*shape*/) { return bytes; }

Tensor from_uint64(const Tensor& bytes, const Ints& shape) {
  const Tensor values = in_place<int64>(bytes, shape);
  const bool fits = std::ranges::all_of(values.span<const std::int64_t>(),
                                        [](std::int64_t value) { return value >= 0; });
  return fits ? values : bytes;
}

/// The real and the imaginary part lie along a new last axis, as in `torch.view_as_real`.
Tensor from_complex(const Tensor& bytes, const Ints& shape) {
  Ints with_parts = shape;
  with_parts.push_back(2);
  return with_parts.size() <= kMaxRank ? in_place<float32>(bytes, with_parts) : bytes;
}

/// The value of a sign bit, an exponent and a fraction, with subnormals and no special codes.
float minifloat(unsigned code, unsigned exponent_bits, unsigned fraction_bits, int bias) {
  const unsigned one = 1U << fraction_bits;
  const unsigned exponent = (code >> fraction_bits) % (1U << exponent_bits);
  const float size = std::ldexp(static_cast<float>(code % one + (exponent == 0 ? 0 : one)),
                                static_cast<int>(std::max(exponent, 1U) - fraction_bits) - bias);
  return code >> (exponent_bits + fraction_bits) == 0 ? size : -size;
}

float e2m1(unsigned code) { return minifloat(code, 2, 1, 1); }
float e4m3(unsigned code) { return code % 0x80 == 0x7F ? kNan : minifloat(code, 4, 3, 7); }
float e4m3_fnuz(unsigned code) { return code == 0x80 ? kNan : minifloat(code, 4, 3, 8); }
float e5m2_fnuz(unsigned code) { return code == 0x80 ? kNan : minifloat(code, 5, 2, 16); }

/// The upper half of a float16.
float e5m2(unsigned code) {
  Float16 half;
  half.bits = static_cast<std::uint16_t>(code << 8U);
  return half;
}

float e8m0(unsigned code) {
  return code == 0xFF ? kNan : std::ldexp(1.0F, static_cast<int>(code) - 127);
}

/// Of two codes in one byte, the first has the low bits.
template <float (*kValue)(unsigned), unsigned kBits = 8>
Tensor decoded(const Tensor& bytes, const Ints& shape) {
  std::array<float, 1U << kBits> values{};
  for (unsigned code = 0; code < values.size(); ++code) values[code] = kValue(code);
  const Tensor result = Tensor::uninitialized(shape, float32);
  float* next = result.span<float>().data();
  for (const unsigned byte : bytes.span<const std::uint8_t>()) {
    for (unsigned shift = 0; shift < 8; shift += kBits)
      *next++ = values[(byte >> shift) % values.size()];
  }
  return result;
}

constexpr std::array<StoredType, 22> kTypes = {{
    {"F64", 64, float64, in_place<float64>},
    {"F32", 32, float32, in_place<float32>},
    {"F16", 16, float16, in_place<float16>},
    {"BF16", 16, bfloat16, in_place<bfloat16>},
    {"I64", 64, int64, in_place<int64>},
    {"I32", 32, int32, in_place<int32>},
    {"U8", 8, uint8, in_place<uint8>},
    {"BOOL", 8, boolean, converted<std::uint8_t, bool>},
    {"I8", 8, {}, converted<std::int8_t, std::int32_t>},
    {"I16", 16, {}, converted<std::int16_t, std::int32_t>},
    {"U16", 16, {}, converted<std::uint16_t, std::int32_t>},
    {"U32", 32, {}, converted<std::uint32_t, std::int64_t>},
    {"U64", 64, {}, from_uint64},
    {"C64", 64, {}, from_complex},
    {"F8_E4M3", 8, {}, decoded<e4m3>},
    {"F8_E4M3FNUZ", 8, {}, decoded<e4m3_fnuz>},
    {"F8_E5M2", 8, {}, decoded<e5m2>},
    {"F8_E5M2FNUZ", 8, {}, decoded<e5m2_fnuz>},
    {"F8_E8M0", 8, {}, decoded<e8m0>},
    {"F4", 4, {}, decoded<e2m1, 4>},
    // The format does not say how six-bit codes are packed.
    {"F6_E2M3", 6, {}, as_bytes},
    {"F6_E3M2", 6, {}, as_bytes},
}};

}  // namespace

std::int64_t StoredType::bytes_of(const Ints& shape) const {
  if (bits % 8 == 0) return stored_bytes(shape, bits / 8);
  const std::int64_t all_bits = stored_bytes(shape, bits);
  if (all_bits % 8 != 0) fail("{}{} does not fill whole bytes", name, to_string(shape));
  return all_bits / 8;
}

const StoredType& stored_type(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &StoredType::name);
  if (found == kTypes.end()) fail("its dtype {} is not one of the format's", as_word(name));
  return *found;
}

const StoredType& stored_type(DType dtype) {
  return *std::ranges::find(kTypes, std::optional(dtype), &StoredType::dtype);
}

}  // namespace oarlock::formats
