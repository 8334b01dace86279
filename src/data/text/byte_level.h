#pragma once

#include <array>
#include <cstdint>
#include <optional>

/// GPT-2's alphabet, which spells each byte as a visible character. A byte that is visible in
/// Latin-1 stands for itself, and the others follow in order from U+0100 on.
namespace oarlock::io::tokenization {

inline constexpr std::array<char32_t, 256> kByteCharacters = [] {
  std::array<char32_t, 256> characters{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : next++;
  }
  return characters;
}();

/// The byte that a character spells, if it is of that alphabet.
inline std::optional<char> byte_spelt_by(char32_t c) {
  static constexpr auto kBytes = [] {
    std::array<std::int16_t, 0x200> bytes{};
    bytes.fill(-1);
    for (std::int16_t byte = 0; byte < 256; ++byte) bytes[kByteCharacters[byte]] = byte;
    return bytes;
  }();
  if (c >= kBytes.size() || kBytes[c] < 0) return std::nullopt;
  return static_cast<char>(kBytes[c]);
}

}  // namespace oarlock::io::tokenization
