// Netpbm's PGM and PPM: a header of decimal numbers, and then the values as text or as bytes.

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "data/image/pixels.h"

namespace oarlock::io {
namespace {

/// Skips white space and comments.
std::uint32_t take_decimal(std::string_view& rest) {
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
    if (!rest.starts_with('#')) break;
    rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size()));
  }
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error != std::errc()) fail("the file is truncated or damaged");
  rest.remove_prefix(end - rest.data());
  return value;
}

std::uint32_t take_big_endian(std::string_view& rest, std::size_t size) {
  if (rest.size() < size) fail("the file is truncated");
  std::uint32_t value = 0;
  for (const char byte : rest.substr(0, size))
    value = value << 8U | static_cast<std::uint8_t>(byte);
  rest.remove_prefix(size);
  return value;
}

}  // namespace

Pixels decode_pnm(std::string_view bytes, Decode how_much) {
  const char kind = bytes[1];
  std::string_view rest = bytes.substr(2);
  Pixels pixels{.colour = kind == '3' || kind == '6'};
  pixels.width = take_decimal(rest);
  pixels.height = take_decimal(rest);
  const std::uint32_t white = take_decimal(rest);
  if (white == 0 || white > 0xFFFF) fail("its greatest value cannot be {}", white);
  pixels.has_16_bits = white > 0xFF;
  if (how_much == Decode::header) return pixels;
  if (pixels.width > 0 && std::ssize(rest) / pixels.width < pixels.height)
    fail("the file is truncated");
  pixels.allocate(pixels.colour ? 3 : 1, bytes.size());
  const bool is_text = kind <= '3';
  // One byte of white space ends the header.
  if (!is_text) take_big_endian(rest, 1);
  const auto next = [&](std::uint32_t full) {
    const std::uint32_t value =
        is_text ? take_decimal(rest) : take_big_endian(rest, pixels.has_16_bits ? 2 : 1);
    return (std::min(value, white) * full + white / 2) / white;
  };
  for (std::uint8_t& value : pixels.bytes) value = next(0xFF);
  for (std::uint16_t& value : pixels.words) value = next(0xFFFF);
  return pixels;
}

}  // namespace oarlock::io
