#pragma once

#include <array>
#include <cmath>
#include <cstdint>

namespace oarlock {

/// Philox4x32-10 (Salmon et al., 2011). A draw is a pure function of a key and an element's
/// row-major position, so pruning, fusion and threading never change it.
struct RandomKey {
  std::uint64_t seed = 0;
  std::uint32_t stream = 0;  ///< one for each parameter, and for each call of a random op
  std::uint32_t step = 0;    ///< the program's run counter
};

inline constexpr std::uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr std::uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr std::uint32_t kPhiloxWeyl0 = 0x9E3779B9;
inline constexpr std::uint32_t kPhiloxWeyl1 = 0xBB67AE85;
inline constexpr int kPhiloxRounds = 10;

/// The words of elements 4 * block to 4 * block + 3.
constexpr std::array<std::uint32_t, 4> philox(RandomKey key, std::uint64_t block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  std::array<std::uint32_t, 4> words = {low(block), high(block), key.stream, key.step};
  std::uint32_t key0 = low(key.seed);
  std::uint32_t key1 = high(key.seed);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const std::uint64_t first = std::uint64_t{kPhiloxMultiplier0} * words[0];
    const std::uint64_t second = std::uint64_t{kPhiloxMultiplier1} * words[2];
    words = {high(second) ^ words[1] ^ key0, low(second), high(first) ^ words[3] ^ key1,
             low(first)};
    key0 += kPhiloxWeyl0;
    key1 += kPhiloxWeyl1;
  }
  return words;
}

/// A uniform draw has 24 bits, so float32 and float64 hold the same number.
inline constexpr float kUniformSteps = 1U << 24U;

/// The draw in [0, 1) of one element.
constexpr float uniform_at(RandomKey key, std::uint64_t element) {
  return static_cast<float>(philox(key, element / 4)[element % 4] >> 8U) / kUniformSteps;
}

/// Dropout keeps an element whose draw is at least this.
inline float keep_threshold(double rate) {
  return static_cast<float>(std::ceil(rate * kUniformSteps)) / kUniformSteps;
}

}  // namespace oarlock
