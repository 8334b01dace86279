#include <algorithm>
#include <bit>
#include <limits>

#include "oarlock/dtype.h"

namespace oarlock {
namespace {

constexpr std::uint64_t kSign = 0x8000;

template <int kFractionBits>
struct Format {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr std::uint64_t kOne = std::uint64_t{1} << kFractionBits;
  static constexpr std::uint64_t kInfinity = kSign - kOne;
};

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

/// The bits of a magnitude, in integer arithmetic, so that the host's rounding mode has no say.
template <int kFractionBits>
std::uint64_t narrow(std::uint64_t magnitude) {
  using F = Format<kFractionBits>;
  constexpr std::uint64_t kHiddenBit = std::uint64_t{1} << 52U;
  if (magnitude > 0x7FF * kHiddenBit) return F::kInfinity | (F::kOne / 2);
  const int exponent = static_cast<int>(magnitude / kHiddenBit) - 1023 + F::kBias;
  const int dropped = 52 - kFractionBits + std::max(1 - exponent, 0);
  if (dropped > 53) return 0;
  const std::uint64_t significand = (magnitude % kHiddenBit) | kHiddenBit;
  const std::uint64_t below_half = (std::uint64_t{1} << (dropped - 1)) - 1;
  const std::uint64_t rounded =
      (significand + below_half + ((significand >> dropped) & 1U)) >> dropped;
  // The hidden bit, and a carry out of the fraction, each add one to the exponent.
  return std::min(rounded + (std::max(exponent - 1, 0) * F::kOne), F::kInfinity);
}

template <int kFractionBits>
float widen(std::uint64_t magnitude) {
  using F = Format<kFractionBits>;
  if (magnitude > F::kInfinity) return std::numeric_limits<float>::quiet_NaN();
  if (magnitude == F::kInfinity) return std::numeric_limits<float>::infinity();
  const auto exponent = static_cast<int>(magnitude / F::kOne);
  const auto significand = static_cast<int>((magnitude % F::kOne) + (exponent > 0 ? F::kOne : 0));
  return static_cast<float>(significand *
                            power_of_two(std::max(exponent, 1) - F::kBias - kFractionBits));
}

}  // namespace

template <int kFractionBits>
Half<kFractionBits>::Half(double value) {
  const auto wide = std::bit_cast<std::uint64_t>(value);
  bits = static_cast<std::uint16_t>(((wide >> 48U) & kSign) |
                                    narrow<kFractionBits>((wide << 1U) >> 1U));
}

template <int kFractionBits>
Half<kFractionBits>::operator float() const {
  const float magnitude = widen<kFractionBits>(bits % kSign);
  return bits >= kSign ? -magnitude : magnitude;
}

template struct Half<7>;
template struct Half<10>;

}  // namespace oarlock
