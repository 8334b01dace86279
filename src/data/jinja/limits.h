#pragma once

#include <cstddef>

/// A template comes with a downloaded model, so what it can ask for is bounded. docs/chat-data.md
/// lists the limits.
namespace oarlock::io::jinja {

inline constexpr std::size_t kLargestSource = 1U << 20U;
/// Of blocks and brackets in a template, and of lists and dicts in a value.
inline constexpr int kDeepestNesting = 64;
/// Of an expression's tree, and of the blocks, expressions and macros that are being evaluated.
inline constexpr int kDeepestEvaluation = 400;
/// A key is found by a linear search.
inline constexpr std::size_t kMostKeys = 4096;
/// As in Jinja's sandbox.
inline constexpr std::size_t kLongestRange = 100'000;
// These two are for one rendering. Bytes count when they are written or searched, and are never
// given back, so that they bound the time as well as the memory and the output.
inline constexpr std::size_t kMostSteps = 4'000'000;
inline constexpr std::size_t kMostBytes = 256U << 20U;

/// While one lives, the work of its thread counts against the last two limits.
class Budget {
 public:
  Budget();
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend_step();
  static void spend_bytes(std::size_t count);

 private:
  std::size_t steps_ = kMostSteps;
  std::size_t bytes_ = kMostBytes;
};

void check_nesting(int depth, int limit);

/// Counts one level of recursion while it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth) { check_nesting(++depth_, limit); }
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

}  // namespace oarlock::io::jinja
