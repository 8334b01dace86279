#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "oarlock/tensor.h"

namespace oarlock::io {

/// A running CRC-32. Checkpoints store these, so what a data set adds to its own must never change.
class Checksum {
 public:
  Checksum& add_bytes(std::span<const std::byte> bytes);
  /// With their count, so that moving one from a list to the next makes a difference.
  Checksum& add(const Ints& numbers);
  /// Its shape and its bytes.
  Checksum& add(const Tensor& tensor);

  std::uint32_t value() const { return value_; }

 private:
  std::uint32_t value_ = 0;
};

}  // namespace oarlock::io
