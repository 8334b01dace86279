#include "data/checksum.h"

#include <zlib.h>

namespace oarlock::io {

Checksum& Checksum::add_bytes(std::span<const std::byte> bytes) {
  // For a null pointer, zlib would start again.
  if (bytes.empty()) return *this;
  value_ = crc32_z(value_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return *this;
}

Checksum& Checksum::add(const Ints& numbers) {
  const std::int64_t count = std::ssize(numbers);
  return add_bytes(std::as_bytes(std::span(&count, 1)))
      .add_bytes(std::as_bytes(std::span(numbers)));
}

Checksum& Checksum::add(const Tensor& tensor) {
  return add(tensor.shape())
      .add_bytes({static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
}

}  // namespace oarlock::io
