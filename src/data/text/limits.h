#pragma once

#include <cstddef>

#include "base/error.h"

/// They bound the time and the memory that a tokenizer.json can ask for. docs/data.md lists them.
namespace oarlock::io::tokenization {

inline constexpr std::size_t kLargestFile = 128U << 20U;
/// In bytes. Positions are kept in 32 bits, also after the text has grown.
inline constexpr std::size_t kLargestText = 1U << 30U;
/// In characters. Each position of a text may be compared with this many.
inline constexpr std::size_t kLongestToken = 1024;
/// In bytes.
inline constexpr std::size_t kLongestPattern = 16384;
/// Steps of a sequence, pieces of a template, ids of a special token, characters of a replacement.
inline constexpr std::size_t kLongestList = 64;
/// Each step of a sequence could double a text. NFKD makes at most 11 bytes of one.
inline constexpr std::size_t kMostGrowth = 64;

inline void check_size(std::size_t size, std::size_t limit, const char* what) {
  if (size > limit) fail("it has {} {}; the limit is {}", size, what, limit);
}

inline void check_growth(std::size_t before, std::size_t after, const char* stages) {
  if (after > kMostGrowth * before) {
    fail("the {} make a text longer than the limit of {} times its length", stages, kMostGrowth);
  }
  if (after > 2 * kLargestText) fail("the {} make a text longer than the limit of 2 GiB", stages);
}

}  // namespace oarlock::io::tokenization
