#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "base/ints.h"
#include "base/philox.h"

namespace oarlock::cpu {

/// Floats that end where an unreadable page begins, so that an overrun crashes in any build. They
/// start as NaN, which shows a value that was read before it was written.
class GuardedFloats {
 public:
  explicit GuardedFloats(std::int64_t count) : count_(count) {
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    const std::int64_t usable = round_up(count * 4, page);
    bytes_ = usable + page;
    block_ = static_cast<char*>(
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(block_ + usable, page, PROT_NONE);
    std::fill_n(block_, usable, '\xff');
    data_ = reinterpret_cast<float*>(block_ + usable) - count;
  }

  /// Uniform in [-1, 1).
  GuardedFloats(std::int64_t count, std::uint32_t seed) : GuardedFloats(count) {
    std::uint32_t state = philox({seed}, 0)[0];
    for (std::int64_t i = 0; i < count; ++i) {
      state = state * 1664525U + 1013904223U;
      data_[i] = static_cast<float>(state >> 8U) / (kUniformSteps / 2) - 1;
    }
  }

  ~GuardedFloats() { munmap(block_, bytes_); }
  GuardedFloats(const GuardedFloats&) = delete;
  GuardedFloats& operator=(const GuardedFloats&) = delete;

  float* data() const { return data_; }
  std::int64_t size() const { return count_; }

 private:
  std::int64_t count_;
  std::int64_t bytes_;
  char* block_;
  float* data_;
};

/// Whether each value is within `tolerance` of the largest expected one.
inline testing::AssertionResult all_near(const float* actual, const std::vector<double>& expected,
                                         double tolerance) {
  double largest = 0;
  for (const double value : expected) largest = std::fmax(largest, std::fabs(value));
  for (const double& value : expected) {
    const auto i = &value - expected.data();
    if (!(std::fabs(actual[i] - value) <= tolerance * largest)) {
      return testing::AssertionFailure()
             << "element " << i << " is " << actual[i] << ", not " << value;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace oarlock::cpu
