#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "oarlock/tensor.h"

/// The limits that several readers share. docs/data.md lists them all.
namespace oarlock::formats {

/// The bytes of a stored tensor. Refuses too many axes, and sizes whose arithmetic could overflow.
std::int64_t stored_bytes(const Ints& shape, std::int64_t element_bytes);

/// What a compressed file may unpack to however small it is. Arrays of masks pack far better than
/// any text.
inline constexpr std::int64_t kUnpackedTextBytes = std::int64_t{512} << 20;
inline constexpr std::int64_t kUnpackedArrayBytes = std::int64_t{16} << 30;

/// How far a compressed file may unpack: to `allowance`, or to a multiple of its own size.
class UnpackLimit {
 public:
  UnpackLimit(std::string path, std::int64_t allowance);

  std::int64_t bytes() const { return bytes_; }
  [[noreturn]] void refuse() const;

 private:
  std::string path_;
  std::int64_t bytes_;
};

/// Call it before parsing, since each level of nesting costs memory and stack.
void check_json_nesting(std::string_view text);

}  // namespace oarlock::formats
