#pragma once

#include <cstdint>

#include "oarlock/nn/quantize.h"
#include "oarlock/tensor.h"

namespace oarlock {

/// How a float32 value is stored: as it is, in 16 bits, or as quantised blocks. The last two are
/// called narrow.
struct WeightFormat {
  /// Of the stored tensor, so uint8 for blocks.
  DType dtype = float32;
  nn::Quantization quantization = nn::Quantization::none;
  /// Along which the blocks run.
  std::int64_t axis = 0;

  bool is_narrow() const { return dtype != float32; }
  bool is_quantized() const { return quantization != nn::Quantization::none; }
  bool operator==(const WeightFormat&) const = default;

  Ints stored_shape(const Ints& shape) const;
  /// The value, of this shape. If it is a copy, the pages of a mapped file are given back.
  Tensor widened(const Tensor& stored, const Ints& shape) const;
};

}  // namespace oarlock
