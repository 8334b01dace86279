#pragma once

#include <array>
#include <cstdint>

#include "oarlock/nn/quantize.h"
#include "oarlock/tensor.h"

// A quantised matrix is a uint8 tensor [lines, blocks, bytes of a block]. A line is a row or a
// column, and zeros fill its last block. A block is a float16 scale and then its codes:
//   int8  32 signed bytes, which the scale multiplies. This is GGUF's Q8_0.
//   int4  16 bytes. The low half of byte i picks the level of value i, and the high half that of
//         value i + 16. The scale multiplies the level.
// Each such product is exact in float32.
namespace oarlock {

using nn::Quantization;

inline constexpr std::int64_t kBlockValues = 32;
inline constexpr std::int64_t kBlockScaleBytes = 2;

/// Fitted by Lloyd's algorithm to bell-shaped weights. They are lopsided because the sign of the
/// scale can put a block's largest weight at either end.
inline constexpr std::array<std::int8_t, 16> kInt4Levels = {
    -127, -98, -76, -58, -44, -32, -20, -10, 0, 11, 21, 33, 46, 61, 79, 105};

constexpr std::int64_t block_bytes(Quantization format) {
  return kBlockScaleBytes + (format == Quantization::int8 ? kBlockValues : kBlockValues / 2);
}

/// The format whose blocks have this size, or `none`.
constexpr Quantization format_of_blocks(std::int64_t bytes) {
  if (bytes == block_bytes(Quantization::int8)) return Quantization::int8;
  return bytes == block_bytes(Quantization::int4) ? Quantization::int4 : Quantization::none;
}

/// The shape of the blocks of a matrix whose lines run along `axis`.
std::array<std::int64_t, 3> quantized_sizes(const Ints& matrix, Quantization format,
                                            std::int64_t axis);

/// The blocks of a floating matrix, which are the same on every machine. It refuses NaN, infinity,
/// and values too large for a float16 scale. Pages of a mapped file are given back as it goes.
Tensor quantized(const Tensor& matrix, Quantization format, std::int64_t axis);

/// The float32 matrix of this shape that the blocks stand for.
Tensor dequantized(const Tensor& blocks, const Ints& shape, std::int64_t axis);

/// Writes the first `count` values of a line, `stride` apart.
void dequantize_line(const std::uint8_t* line, Quantization format, std::int64_t count, float* to,
                     std::int64_t stride = 1);

}  // namespace oarlock
