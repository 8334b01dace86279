#include "base/ints.h"

#include <numeric>

#include "base/error.h"

namespace oarlock {

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size is too large: {} + {}", a, b);
  return sum;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size is too large: {} * {}", a, b);
  return product;
}

std::int64_t element_count(const Ints& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", to_string(shape));
    count = checked_multiply(count, size);
  }
  return count;
}

Ints iota(std::int64_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::string to_string(const Ints& values) {
  std::string text = "[";
  for (const std::int64_t value : values) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(value);
  }
  return text + "]";
}

}  // namespace oarlock
