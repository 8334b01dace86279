// For kernels that keep a tile of vectors in registers, and whose edges are too frequent to be
// slow.
#if defined(OARLOCK_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_LANES_INL_H
#undef OARLOCK_LANES_INL_H
#else
#define OARLOCK_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>

#include "backends/cpu/kernels/simd-inl.h"

// Unrolls a loop over an array of vectors, so that the array lives in registers.
#define OARLOCK_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

inline constexpr FloatTag kTag;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kTag);
/// The columns of a panel.
inline constexpr std::int64_t kPanel = 2 * kLanes;
/// The 32 registers of AVX-512 hold a tile of two panels, which needs fewer loads for each
/// multiply-add.
inline constexpr bool kTakesTwoPanels = HWY_ARCH_X86 && kLanes == 16;

/// How many of the `whole` panels of a strip go two at a time.
HWY_INLINE std::int64_t paired_panels(std::int64_t whole) {
  return kTakesTwoPanels ? whole / 2 * 2 : 0;
}

/// Where vector `j` of a tile's row of B lies, after the first.
HWY_INLINE std::int64_t vector_offset(int j, std::int64_t panel_stride) {
  return j / 2 * panel_stride + j % 2 * kLanes;
}

// Moves a pointer where the optimiser cannot follow. It would otherwise work out every address of
// an unrolled tile beforehand, and run out of registers.
template <class Pointer>
HWY_INLINE void advance(Pointer& pointer, std::int64_t by) {
  pointer += by;
  asm volatile("" : "+r"(pointer));
}

/// A hint may point anywhere, so its address is worked out as an integer.
HWY_INLINE void prefetch(std::int64_t address) {
  hwy::Prefetch(reinterpret_cast<const char*>(address));
}
HWY_INLINE void prefetch(const float* at, std::int64_t ahead) {
  prefetch(reinterpret_cast<std::int64_t>(at) + ahead * std::int64_t{sizeof(float)});
}

// Left to choose among the three forms of this instruction, GCC moves the sums of an unrolled tile
// from register to register, and spills some.
HWY_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Partial vectors go by halves: masked moves may fault, and some processors store them slowly.
template <class D>
HWY_INLINE hn::Vec<D> load_part(D d, [[maybe_unused]] const float* from,
                                [[maybe_unused]] std::int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr std::int64_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    if (count < kHalf) return hn::Combine(d, hn::Zero(half), load_part(half, from, count));
    return hn::Combine(d, load_part(half, from + kHalf, count - kHalf), hn::LoadU(half, from));
  }
#endif
  return hn::Zero(d);
}

template <class D>
HWY_INLINE void store_part(D /*d*/, [[maybe_unused]] hn::Vec<D> value, [[maybe_unused]] float* to,
                           [[maybe_unused]] std::int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr std::int64_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, value);
    if (count >= kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value);
      to += kHalf;
      count -= kHalf;
    }
    store_part(half, rest, to, count);
  }
#endif
}

/// Touches only the first `count` floats, or a whole vector if there are more. Other lanes are
/// zero.
HWY_INLINE Floats load(const float* from, std::int64_t count) {
  return HWY_LIKELY(count >= kLanes) ? load(from) : load_part(kTag, from, count);
}

HWY_INLINE void store(Floats value, float* to, std::int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    store(value, to);
  } else {
    store_part(kTag, value, to, count);
  }
}

/// to[i] += from[i].
HWY_INLINE void add_to(const float* from, std::int64_t count, float* to) {
  if (count < kLanes) return store(hn::Add(load(from, count), load(to, count)), to, count);
  // The last vector overlaps the one before, so it is read before that is written.
  const std::int64_t last = count - kLanes;
  const Floats last_sum = hn::Add(load(from + last), load(to + last));
  for (std::int64_t i = 0; i < last; i += kLanes)
    store(hn::Add(load(from + i), load(to + i)), to + i);
  store(last_sum, to + last);
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
