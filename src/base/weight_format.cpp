#include "base/weight_format.h"

#include "base/file_pages.h"
#include "base/quantization.h"

namespace oarlock {

Ints WeightFormat::stored_shape(const Ints& shape) const {
  if (!is_quantized()) return shape;
  const auto sizes = quantized_sizes(shape, quantization, axis);
  return {sizes.begin(), sizes.end()};
}

Tensor WeightFormat::widened(const Tensor& stored, const Ints& shape) const {
  if (!is_narrow()) return stored;
  if (is_quantized()) return dequantized(stored, shape, axis);
  const Tensor wide = stored.converted(float32);
  release_file_pages(stored.data(), stored.bytes());
  return wide;
}

}  // namespace oarlock
