#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "oarlock/tensor.h"

namespace oarlock::formats {

/// A dtype of the safetensors format.
struct StoredType {
  std::string_view name;
  int bits = 0;
  /// Oarlock's dtype of the same bits, if it has one.
  std::optional<DType> dtype;
  /// Turns the stored bytes into a tensor with exactly the same values.
  Tensor (*read)(const Tensor& bytes, const Ints& shape) = nullptr;

  /// Refuses a shape that no file can hold.
  std::int64_t bytes_of(const Ints& shape) const;
};

/// Refuses an unknown name.
const StoredType& stored_type(std::string_view name);
const StoredType& stored_type(DType dtype);

}  // namespace oarlock::formats
